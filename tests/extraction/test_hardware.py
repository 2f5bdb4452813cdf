"""Device selection, and GPUs that PyTorch cannot use. No test needs a GPU."""

import os
import pickle
import sys

import pytest
import torch

from featurestore import DeviceError, embed, extract
from featurestore.extraction.hardware import Hardware
from featurestore.utils.device import Runtime, choose_device
from mmsa_utils import doctor


@pytest.fixture
def unusable_gpu(monkeypatch, tmp_path):
    """Install a fake `nvidia-smi` that lists a GPU which PyTorch does not see."""

    def write_nvidia_smi(name, driver, capability):
        script = tmp_path / "nvidia-smi"
        script.write_text(
            f'#!/bin/sh\ncase $1 in *name*) echo "{name}, {driver}";; *) echo {capability};; esac\n'
        )
        script.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    write_nvidia_smi("Tesla V100-SXM2-16GB", "535.183.01", "7.0")
    return write_nvidia_smi


@pytest.mark.parametrize("device", [None, "cuda"])
def test_unusable_gpu_stops_extraction(unusable_gpu, fake_backbones, source, path, device):
    with pytest.raises(DeviceError, match=r"V100-SXM2-16GB with driver 535.183.01. Run") as error:
        extract(source, path, fake_backbones.names, device=device)
    assert f"{sys.executable} -m pip install" in str(error.value)
    assert str(error.value).endswith("/cu126")


@pytest.mark.parametrize(
    ("gpu", "expected_message"),
    [
        (("Tesla V100", "470.57.02", "7.0"), "(?s)Update the driver to 525.*cu126"),
        (("RTX 5090", "570.86", "12.0"), "(?s)Update the driver to 580.*cu130"),
    ],
)
def test_install_instructions_match_gpu_and_driver(unusable_gpu, gpu, expected_message):
    unusable_gpu(*gpu)
    with pytest.raises(DeviceError, match=expected_message):
        choose_device()


def test_cpu_runs_despite_unusable_gpu(unusable_gpu, fake_backbones, source, path, monkeypatch):
    assert extract(source, path, ["letters"], device="cpu").embedded == {"letters": 20}
    assert embed("letters", ["aa"]).tolist() == [[2, 2]]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device().type == "cpu"


def test_gpu_without_kernels_is_rejected(unusable_gpu, monkeypatch):
    def raise_kernel_error(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch, "ones", raise_kernel_error)
    with pytest.raises(DeviceError, match=r"(?s)cannot use this machine's Tesla V100.*cu126"):
        choose_device()


def test_doctor_describes_unusable_gpu(unusable_gpu):
    diagnosis = doctor()
    assert not diagnosis.works
    assert "Tesla V100-SXM2-16GB, driver 535.183.01" in str(diagnosis)
    assert "cu126" in str(diagnosis)


def test_doctor_runs_in_uninstalled_checkout(unusable_gpu, monkeypatch):
    monkeypatch.setattr("mmsa_utils.workflows.doctor._LIBRARIES", ["no-such-distribution"])
    assert "no-such-distribution (not installed)" in str(doctor())


def test_unpickled_hardware_resolves_its_runtime_again(monkeypatch):
    hardware = Hardware(None, None)
    assert isinstance(hardware.runtime, Runtime)
    monkeypatch.setattr("featurestore.utils.device.choose_runtime", lambda *_: "remote runtime")
    assert pickle.loads(pickle.dumps(hardware)).runtime == "remote runtime"


def test_fp32_on_gpu_disables_tf32():
    with Runtime(torch.device("cuda"), "fp32").autocast():
        assert torch.backends.cudnn.enabled
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("device", "chunk_count", "prefers_threads", "expected"),
    [("cuda", 99, False, 8), ("cuda", 3, False, 0), ("cuda", 99, True, 0), ("cpu", 99, False, 0)],
)
def test_default_process_count(device, chunk_count, prefers_threads, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    hardware = Hardware(None, None)
    hardware.runtime = Runtime(torch.device(device), "fp16")
    assert hardware.get_process_count(chunk_count, prefers_threads=prefers_threads) == expected
