"""The backbone trials and stage rates, as `doctor` reports them."""

import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from featurestore.backbones.registry import REGISTRY
from featurestore.backbones.spec import Encoder
from featurestore.extraction import image_loader
from mmsa_utils import doctor


def test_doctor_times_and_validates_each_backbone(fake_backbones):
    diagnosis = doctor(fake_backbones.names, seconds=0.02)
    assert diagnosis.works
    assert [trial.backbone for trial in diagnosis.trials] == list(fake_backbones.names)
    for trial in diagnosis.trials:
        assert trial.cosine > 0.999
        assert trial.per_second > 1
        assert trial.memory_gb > 0
    assert torch.__version__ in str(diagnosis)
    assert "10,000 posts" in str(diagnosis)


@pytest.mark.parametrize("stage", ["read", "decode", "model"])
def test_doctor_names_slowest_stage(fake_backbones, source, monkeypatch, stage):
    def add_delay(function):
        return lambda *arguments: time.sleep(0.05) or function(*arguments)

    if stage == "model":
        fake_backbones.before_batch = add_delay(lambda *_: None)
    else:
        name = {"read": "read_image_bytes", "decode": "decode_image"}[stage]
        monkeypatch.setattr(image_loader, name, add_delay(getattr(image_loader, name)))
    diagnosis = doctor(["colour"], device="cpu", seconds=0.02, source=source)
    assert list(diagnosis.stage_rates) == ["read", "decode", "model", "write"]
    assert f"The slowest stage is {stage}." in str(diagnosis)


def test_doctor_reports_every_faulty_backbone(fake_backbones, monkeypatch):
    signs = [-1.0, 1.0]

    def raise_cudnn_error(*_):
        raise RuntimeError("CUDNN_STATUS_EXECUTION_FAILED")

    def load_inconsistent_encoder(*_):
        sign = signs.pop()
        return Encoder(list, lambda batch: {"vectors": np.full((len(batch), 2), sign)})

    for name, load in (("colour", raise_cudnn_error), ("letters", load_inconsistent_encoder)):
        monkeypatch.setitem(REGISTRY, name, replace(REGISTRY[name], load=load))
    diagnosis = doctor(fake_backbones.names, device="cpu", seconds=0.02)
    assert "colour fails. RuntimeError: CUDNN" in diagnosis.problems[0]
    assert "letters has cosine" in diagnosis.problems[1]
    assert "works here" not in str(diagnosis)
