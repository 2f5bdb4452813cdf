"""The device, the precision and the number of worker processes of a job."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from featurestore.utils.log import logger

if TYPE_CHECKING:
    from featurestore.utils.device import Runtime

# This many decoders already supply images faster than any current GPU embeds them.
_MAX_PROCESS_COUNT = 24
# With fewer chunks, starting the worker processes costs more time than they save.
_MIN_CHUNK_COUNT = 16


@dataclass
class Hardware:
    """The requested hardware. Resolving it imports torch, so that is deferred to the first use.

    Attributes:
        device: The device's name, or None for the fastest.
        precision: The precision's name, or None for the fastest on the device.
        workers: The number of worker processes, or None to choose it from the job's size.
        is_quiet: Do not log the resolved device and precision.
    """

    device: str | None
    precision: str | None
    workers: int | None = None
    is_quiet: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """Make a Ray actor resolve its own device, and use threads, as Ray is not fork-safe."""
        return {"device": self.device, "precision": self.precision, "workers": 0}

    @cached_property
    def runtime(self) -> "Runtime":
        from featurestore.utils.device import choose_runtime

        runtime = choose_runtime(self.device, self.precision)
        if not self.is_quiet:
            logger.info(f"Running on {runtime}")
        return runtime

    def get_process_count(self, chunk_count: int, *, prefers_threads: bool) -> int:
        """Return how many worker processes prepare `chunk_count` chunks. 0 means threads.

        Args:
            chunk_count: The number of tasks.
            prefers_threads: Whether a task calls a function that may not work in another process.
        """
        from joblib import cpu_count  # Unlike os.cpu_count, it respects a container's limit.

        if self.workers is not None:
            return min(self.workers, chunk_count)
        # On a CPU the models are the bottleneck, so threads are fast enough and use less memory.
        if prefers_threads or chunk_count < _MIN_CHUNK_COUNT or self.runtime.device.type == "cpu":
            return 0
        return min(cpu_count(), _MAX_PROCESS_COUNT, chunk_count)
