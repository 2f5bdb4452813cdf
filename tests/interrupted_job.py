"""An extraction job in a separate process, to be killed or given a full disk.

Its backbones are slow and high-dimensional, so that a random kill can hit each phase. It saves a
checkpoint after every batch, and logs each batch, so that tests can count the repeated work.
"""

import itertools
import multiprocessing
import os
import pkgutil
import resource
import signal
import sys
import time
import traceback
import zlib
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

from featurestore import InputError, extract, register_backbone
from featurestore.store.write import update

MODALITY_BY_BACKBONE = {"wide_image": "image", "wide_text": "text"}
DIMENSION = 8192
_TIMEOUT_SECONDS = 120
# A job starts in milliseconds if it is forked from a server that has imported the libraries.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "featurestore.extraction.extract",
        "featurestore.utils.device",
        "imagehash",
        "joblib",
        "scipy.fftpack",
    ]
)


class KillPoint(NamedTuple):
    """The job sends itself a signal instead of making the `call_number`th call of `function`."""

    function: str
    call_number: int = 1
    signal_number: int = signal.SIGKILL


def start_job(source, store_path, log_path, **options):
    """Start `_run_job` with `options`, and return its process once it is about to extract."""
    started = _CONTEXT.Event()
    arguments = (source, store_path, log_path, started)
    process = _CONTEXT.Process(target=_run_job, args=arguments, kwargs=options)
    process.start()
    assert started.wait(_TIMEOUT_SECONDS)
    return process


def wait_for_exit(process):
    """Return the exit code of `process`."""
    process.join(_TIMEOUT_SECONDS)
    assert process.exitcode is not None, f"The job did not exit within {_TIMEOUT_SECONDS} s."
    return process.exitcode


def pop_logged_batches(log_path):
    """Return the input ids of each batch that was embedded, in order, and clear the log."""
    lines = log_path.read_text().splitlines() if log_path.exists() else []
    log_path.unlink(missing_ok=True)
    return [line.split() for line in lines]


def read_stderr(log_path):
    return log_path.with_suffix(".err").read_text()


def _embed_batch(log_path, batch):
    time.sleep(0.01)
    input_ids = [
        zlib.crc32(item.encode() if isinstance(item, str) else item.tobytes()) for item in batch
    ]
    # The drift check embeds stored rows on purpose, which is not repeated work.
    if not any(frame.filename.endswith("drift_check.py") for frame in traceback.extract_stack()):
        with log_path.open("a") as file:
            file.write(" ".join(map(str, input_ids)) + "\n")
    return [np.random.default_rng(input_id).random(DIMENSION) for input_id in input_ids]


def _install_kill_point(kill_point):
    function = pkgutil.resolve_name(kill_point.function)
    call_numbers = itertools.count(1)

    def kill_or_call(*args, **kwargs):
        if next(call_numbers) == kill_point.call_number:
            os.kill(os.getpid(), kill_point.signal_number)
        return function(*args, **kwargs)

    mock.patch(kill_point.function, kill_or_call).start()


def _run_job(
    source, store_path, log_path, started, max_file_bytes=None, start_method=None, kill_point=None
):
    sys.stderr = log_path.with_suffix(".err").open("w")
    update.CHECKPOINT_SECONDS = 0
    for name, modality in MODALITY_BY_BACKBONE.items():
        register_backbone(name, modality, partial(_embed_batch, log_path), version="1")
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    if kill_point:
        _install_kill_point(kill_point)
    # A shell ignores SIGINT in its background jobs, and their children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.set_start_method(start_method, force=True)
    started.set()
    try:
        worker_count = 2 if start_method else 0
        extract(source, store_path, list(MODALITY_BY_BACKBONE), device="cpu", workers=worker_count)
    except InputError as error:
        sys.exit(str(error))
