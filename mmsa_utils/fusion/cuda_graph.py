"""Replaying a training step as a CUDA graph, which removes the cost of launching its kernels."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from featurestore.utils.fast_path import RESULT_DIFFERS, describe_exception, log_fallback


class StepGraph:
    """Runs a step eagerly once as a warm-up, then captures it, and from then on replays it.

    The first replay is compared with an eager step from the same state. If it differs, or if the
    capture raises, the reason is logged and every step runs eagerly.

    Args:
        state: Every tensor that the step changes.
        generator: The generator from which the step draws random numbers.
    """

    def __init__(self, state: list[Tensor], generator: torch.Generator) -> None:
        self._state = state
        self._generator = generator
        self._replay: Callable[[], None] | None = None
        self._call_count = 0

    def run_step(self, step: Callable[[], None]) -> None:
        """Run `step`, which must use only device tensors at fixed addresses.

        It is not stored, because a reference cycle would let the garbage collector destroy this
        graph during the capture of another.
        """
        self._call_count += 1
        if self._replay:
            self._replay()
        elif self._call_count == 2:
            self._capture_and_verify_graph(step)
        else:
            step()

    def _capture_and_verify_graph(self, step: Callable[[], None]) -> None:
        initial_state, initial_rng_state = self._copy_state()
        step()
        expected_state, expected_rng_state = self._copy_state()
        try:
            replay = capture_graph(step, self._generator)
            self._restore_state(initial_state, initial_rng_state)
            replay()
            matches = all(map(_are_tensors_close, self._state, expected_state))
            reason = "" if matches else RESULT_DIFFERS
        except Exception as error:
            reason = describe_exception(error)
        self._restore_state(expected_state, expected_rng_state)
        if reason:
            log_fallback("the CUDA graph of the training step", reason)
        else:
            self._replay = replay

    def _copy_state(self) -> tuple[list[Tensor], Tensor]:
        return [tensor.clone() for tensor in self._state], self._generator.get_state()

    def _restore_state(self, state: list[Tensor], rng_state: Tensor) -> None:
        for tensor, value in zip(self._state, state, strict=True):
            tensor.copy_(value)
        self._generator.set_state(rng_state)


def capture_graph(step: Callable[[], None], generator: torch.Generator) -> Callable[[], None]:
    """Return a function that replays the kernels of `step` on the generator's device."""
    graph, device = torch.cuda.CUDAGraph(), generator.device
    graph.register_generator_state(generator)
    stream = _get_capture_stream(device)
    with (
        torch.cuda.device(device),
        torch.cuda.stream(torch.cuda.current_stream(device)),  # Restored after a failed capture.
        torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
    ):
        step()
    return graph.replay


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the stream of all captures: cuBLAS allocates a workspace for every new stream."""
    return torch.cuda.Stream(device)


def _are_tensors_close(actual: Tensor, expected: Tensor) -> bool:
    return torch.allclose(actual, expected, rtol=1e-5, atol=1e-10, equal_nan=True)
