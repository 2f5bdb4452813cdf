"""Running a job on Ray Data, which distributes the tasks and retries those of a lost worker.

Workers only compute. This process holds the store's lock and writes the checkpoints and the store.
"""

import logging
import os
import pickle
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

from featurestore.extraction.jobs import Job, JobExecutor, split_into_chunks
from featurestore.extraction.model_runner import BackboneRunner, EmbeddedBatch, ModelRunner
from featurestore.utils.errors import ArgumentError, DeviceError, InputError, ServiceError
from featurestore.utils.log import logger

# Items per task, by modality. A lost worker's task is repeated, so each is a few seconds of work.
_CPU_TASK_SIZES = {"image": 32, "text": 256}
_GPU_TASK_SIZES = {"image": 512, "text": 8192}
_MAX_CORES_PER_WORKER = 4
_CONNECT_TIMEOUT_SECONDS = 10


class _WorkerPool(NamedTuple):
    worker_count: int
    worker_resources: dict[str, int]
    task_sizes: dict[str, int]


@contextmanager
def open_cluster(address: str, device: str | None) -> Iterator[JobExecutor]:
    """Yield an executor that connects to the Ray cluster at `address` when it first has work.

    Raises:
        ArgumentError: `address` is a Ray Client address.
        DeviceError: A worker failed.
        ServiceError: Ray is not installed, or the cluster cannot be reached or has no workers.
    """
    try:
        import ray
    except ImportError:
        raise ServiceError(
            "`ray` needs an optional dependency. In the project's directory, run: "
            'pip install ".[ray]"'
        ) from None
    if address.startswith("ray://"):
        raise ArgumentError(
            f"Ray Data does not support the address {address!r}. Run on one of the cluster's "
            'machines with `ray="auto"`.'
        )

    with ExitStack() as connection:

        @cache
        def get_worker_pool() -> _WorkerPool:
            if not ray.is_initialized():
                _connect_to_cluster(address)
                connection.callback(ray.shutdown)
            return _plan_worker_pool(device)

        def execute_job(
            job: Job, runners: list[ModelRunner], items: Sequence[Any]
        ) -> Iterator[Any]:
            return _run_tasks(job, runners, items, get_worker_pool()) if items else iter(())

        try:
            yield execute_job
        except ray.exceptions.RayError as error:
            raise DeviceError(
                f"Ray could not run a worker: {str(error).strip().splitlines()[-1]} Check that "
                "every machine has this version of disaster-mmsa. Finished work is saved."
            ) from error


class _JobActor:
    """A Ray worker, which keeps its models loaded between tasks."""

    def __init__(self, job: Job, runners: list[ModelRunner]) -> None:
        self._job = job
        self._runners = runners
        self._has_local_weights = False

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        return {"results": [pickle.dumps(self._run_task(task)) for task in batch["items"]]}

    def _run_task(self, task: bytes) -> list[Any] | InputError:
        """Return the results or the error, because Ray wraps a raised error in tracebacks."""
        try:
            if not self._has_local_weights:
                for runner in self._runners:
                    if isinstance(runner, BackboneRunner):
                        runner.find_local_weights()
                self._has_local_weights = True
            return list(self._job(self._runners, pickle.loads(task)))
        except InputError as error:
            return error
        except Exception as error:  # A user's backbone can raise any exception.
            return DeviceError(
                f"A Ray worker failed on {socket.gethostname()}: {error!r}. Finished work is saved."
            )


def _connect_to_cluster(address: str) -> None:
    import ray

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if address not in ("auto", "local"):  # Ray would retry a wrong address for many minutes.
            host, _, port = address.rpartition(":")
            endpoint = (host.strip("[]"), int(port))
            socket.create_connection(endpoint, timeout=_CONNECT_TIMEOUT_SECONDS).close()
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level="ERROR")
    except (OSError, ValueError) as error:
        raise ServiceError(
            f"There is no Ray cluster at {address!r} ({error}). "
            "Set `ray` to 'auto', 'local' or HOST:PORT."
        ) from None


def _plan_worker_pool(device: str | None) -> _WorkerPool:
    """Plan one worker per GPU, or else one per group of up to `_MAX_CORES_PER_WORKER` cores."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpu_count = int(sum(node.get("GPU", 0) for node in nodes))
    if gpu_count and device != "cpu":
        logger.info(f"Running on Ray, with {gpu_count} GPUs")
        return _WorkerPool(gpu_count, {"num_gpus": 1}, _GPU_TASK_SIZES)
    core_counts = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not core_counts:
        raise ServiceError(
            "The Ray cluster has no workers. On each worker machine, run: "
            "ray start --address HOST:PORT"
        )
    cores_per_worker = max(1, min(_MAX_CORES_PER_WORKER, min(core_counts) // 2))
    worker_count = sum(core_count // cores_per_worker for core_count in core_counts)
    logger.info(f"Running on Ray, with {worker_count} CPU workers")
    return _WorkerPool(worker_count, {"num_cpus": cores_per_worker}, _CPU_TASK_SIZES)


def _run_tasks(
    job: Job, runners: list[ModelRunner], items: Sequence[Any], pool: _WorkerPool
) -> Iterator[Any]:
    import ray.data

    # Only the image job runs without a model, to compute perceptual hashes.
    task_size = pool.task_sizes[runners[0].modality if runners else "image"]
    tasks = [{"items": pickle.dumps(chunk)} for chunk in split_into_chunks(items, task_size)]
    actor_count = min(pool.worker_count, len(tasks))
    dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
        _JobActor,
        fn_constructor_args=(job, runners),
        batch_size=None,
        # With min_size=1 the job continues if a machine is lost permanently.
        compute=ray.data.ActorPoolStrategy(
            min_size=1, max_size=actor_count, initial_size=actor_count
        ),
        **pool.worker_resources,
    )
    dataset.context.enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    logged_runtimes = set()
    for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
        for results in map(pickle.loads, batch["results"]):
            if isinstance(results, InputError):
                raise results
            for result in results:
                if isinstance(result, EmbeddedBatch) and result.runtime not in logged_runtimes:
                    logged_runtimes.add(result.runtime)
                    logger.info(f"A Ray worker started with the runtime {result.runtime}.")
                yield result
