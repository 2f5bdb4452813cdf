import threading
import time

import pytest
import torch

from mmsa_utils import compare
from mmsa_utils.fusion.parallel import enable_fast_matmul, run_parallel


@pytest.fixture
def two_threads():
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous_thread_count)


def test_fast_matmul_keeps_fp32_precision_and_restores_settings():
    weights, inputs = torch.randn(2, 10, 128, 768, generator=torch.Generator().manual_seed(1))
    with enable_fast_matmul():
        actual = weights @ inputs[:, :32].mT
    expected = weights.double() @ inputs[:, :32].mT.double()
    assert (actual - expected).abs().max() < 1e-3  # The error of bf16 is 0.3.
    assert torch.get_float32_matmul_precision() == "highest"


def test_parallel_training_matches_sequential_training(make_synthetic_store, two_threads):
    store = make_synthetic_store(80)
    options = {"recipe": ["best(bags=2, min_steps=0)", "paper(epochs=2)"], "folds": 3}
    parallel_results = compare(store, ["text", "text+image"], **options)
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)
    sequential_results = compare(store, ["text", "text+image"], **options)
    for actual, expected in zip(parallel_results.runs, sequential_results.runs, strict=True):
        assert actual.features == expected.features
        assert actual.probabilities == pytest.approx(expected.probabilities, abs=1e-4)


def test_exception_in_one_job_cancels_other_jobs(two_threads):
    barrier = threading.Barrier(2, timeout=30)
    progress_reports = []

    def raise_interrupt(on_progress):
        barrier.wait()
        raise KeyboardInterrupt

    def run_slow_job(on_progress):
        barrier.wait()
        for _ in range(3000):
            on_progress(1)
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        run_parallel([run_slow_job, raise_interrupt], torch.device("cpu"), progress_reports.append)
    assert len(progress_reports) < 3000
