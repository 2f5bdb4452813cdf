"""CPU throughput: concurrent training jobs, and the faster matrix multiplication backend.

The steps of one job are too small to use two cores, so each job gets a fraction of the cores.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import torch

ProgressCallback = Callable[[float], object]
"""Receives the fraction of a job that was completed since the previous call."""
_Result = TypeVar("_Result")
_MAX_WORKERS = 4  # Each worker copies its embeddings, and all contend for the GIL.
_thread_state = threading.local()


def ignore_progress(fraction: float) -> None:
    """Do nothing. This is the default `ProgressCallback`."""


def scale_progress(on_progress: ProgressCallback, job_count: int) -> ProgressCallback:
    """Return the callback for one of `job_count` equal parts of the work."""
    return lambda fraction: on_progress(fraction / job_count)


@contextmanager
def enable_fast_matmul() -> Iterator[None]:
    """Route fp32 matrix products to oneDNN, if that loses no precision.

    PyTorch's MKL does not use AVX-512 on AMD, where oneDNN is over twice as fast. The setting that
    selects oneDNN also allows rounding to bf16, which happens only on CPUs with matrix units.
    """
    with _enable_onednn() if _is_onednn_fp32_exact() else nullcontext():
        yield


@cache
def _is_onednn_fp32_exact() -> bool:
    if not hasattr(torch.backends.mkldnn, "matmul"):  # Added in PyTorch 2.9.
        return False
    values = torch.randn(4, 128, 512, generator=torch.Generator().manual_seed(0))
    with _enable_onednn():
        product = values @ values.mT
    return bool((product - values.double() @ values.mT.double()).abs().max() < 5e-3)


@contextmanager
def _enable_onednn() -> Iterator[None]:
    settings: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous_precision = settings.fp32_precision
    settings.fp32_precision = "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = previous_precision


@enable_fast_matmul()  # The setting is process-wide, so it must outlast every worker.
def run_parallel(
    jobs: Sequence[Callable[[ProgressCallback], _Result]],
    device: torch.device,
    on_progress: ProgressCallback,
) -> list[_Result]:
    """Run `jobs` in threads, and return their results in order.

    On a GPU, and in a nested call, the jobs run sequentially. If one job raises, the others are
    canceled at their next progress report, so every job must report progress.
    """
    core_count = torch.get_num_threads()
    worker_count = min(len(jobs), core_count, _MAX_WORKERS)
    if worker_count < 2 or device.type != "cpu" or hasattr(_thread_state, "is_worker"):
        return [job(on_progress) for job in jobs]
    cancel_event = threading.Event()
    progress_lock = threading.Lock()

    def report_progress(fraction: float) -> None:
        if cancel_event.is_set():
            raise CancelledError
        with progress_lock:
            on_progress(fraction)

    def initialize_worker() -> None:
        _thread_state.is_worker = True
        torch.set_num_threads(core_count // worker_count)

    executor = ThreadPoolExecutor(worker_count, initializer=initialize_worker)
    try:
        futures = [executor.submit(job, report_progress) for job in jobs]
        for future in as_completed(futures):
            future.result()  # Raises the first exception without waiting for earlier jobs.
        return [future.result() for future in futures]
    finally:
        cancel_event.set()
        executor.shutdown(cancel_futures=True)
        torch.set_num_threads(core_count)
