"""Ordered maps over thread and process pools, which compute results ahead of the consumer."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing
from typing import Any, TypeVar

import psutil

from featurestore.utils.errors import DeviceError, InputError
from featurestore.utils.fast_path import RESULT_DIFFERS, describe_exception, log_fallback
from featurestore.utils.shared_buffers import SharedBuffers, write_result

_Item = TypeVar("_Item")
MAX_THREADS = 16
_PARENT_POLL_SECONDS = 0.5
_worker_function: Any = None
"""In a worker process: the function to call, or its pickle until the first task."""


def prefetch_map(
    function: Callable[[_Item], Any],
    items: Iterable[_Item],
    prefetch_per_thread: int,
    max_threads: int = MAX_THREADS,
) -> Generator[Any, None, None]:
    """Yield `function(item)` for the items in order, computed by a thread pool.

    Args:
        function: A thread-safe callable.
        items: The arguments, which are consumed lazily.
        prefetch_per_thread: How many results each thread computes ahead. This bounds the memory.
        max_threads: Upper limit on the thread count, which is otherwise the core count.
    """
    from joblib import cpu_count  # Unlike os.cpu_count, it respects a container's CPU quota.

    thread_count = min(cpu_count(), max_threads)
    executor = ThreadPoolExecutor(thread_count)
    pending: deque[Future] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > prefetch_per_thread * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def map_in_processes(
    function: Callable[[Any], Any], chunks: Sequence[Any], process_count: int, prefetch_count: int
) -> Generator[Any, None, None]:
    """Yield `function(chunk)` for the chunks in order, computed by worker processes.

    The first chunk is also computed in this process. If the workers cannot start, or return
    another result for it, the reason is logged and the iterator ends after that one result.
    A result's arrays may share one buffer, which stays allocated while any of them is referenced.

    Args:
        function: A callable that cloudpickle can serialize.
        chunks: At least one argument for `function`.
        process_count: The number of worker processes.
        prefetch_count: The maximum number of results that are computed ahead.

    Raises:
        DeviceError: A worker process died.
    """
    import joblib

    # Called before the fork, so that the workers inherit its imports and its checked fast paths.
    expected = function(chunks[0])
    with closing(_map_unchecked(function, chunks, process_count, prefetch_count)) as results:
        try:
            # The round trip gives both results the same memory layout, which the hash covers.
            expected_hash = joblib.hash(pickle.loads(pickle.dumps(expected, protocol=5)))
            reason = "" if joblib.hash(next(results)) == expected_hash else RESULT_DIFFERS
        except InputError:
            raise
        except Exception as error:
            reason = describe_exception(error)
        if reason:
            log_fallback("worker processes", reason)
        yield expected
        if not reason:
            yield from results


def _map_unchecked(
    function: Callable[[Any], Any], chunks: Sequence[Any], process_count: int, prefetch_count: int
) -> Generator[Any, None, None]:
    pending: deque[tuple[Future, str | None]] = deque()

    def read_oldest() -> Any:
        future, buffer_path = pending.popleft()
        if buffer_path is None:
            return future.result()
        return buffers.read_result(buffer_path, future.result())

    with ExitStack() as stack:
        buffers = stack.enter_context(closing(SharedBuffers()))
        executor = _create_executor(function, process_count)
        stack.callback(executor.shutdown, cancel_futures=True)
        try:
            for chunk in chunks:
                buffer_path = buffers.acquire()
                pending.append((executor.submit(_run_task, chunk, buffer_path), buffer_path))
                if len(pending) > prefetch_count:
                    yield read_oldest()
            while pending:
                yield read_oldest()
        except BrokenProcessPool:
            raise DeviceError(
                "A worker process died, usually because the system ran out of memory. Finished "
                f"work is saved. Retry with `workers` below {process_count}; 0 uses threads."
            ) from None


def _create_executor(function: Callable[[Any], Any], process_count: int) -> ProcessPoolExecutor:
    start_method = multiprocessing.get_start_method(allow_none=True)
    if (start_method or multiprocessing.get_all_start_methods()[0]) == "fork":
        context: Any = multiprocessing.get_context("fork")
        payload: Any = function
    else:
        import cloudpickle
        from joblib.externals.loky.backend import get_context

        # Unlike multiprocessing's spawn, loky's does not run the user's script again.
        context = get_context("loky")
        payload = cloudpickle.dumps(function)
    return ProcessPoolExecutor(process_count, context, _initialize_worker, (payload, os.getpid()))


def _initialize_worker(payload: Any, parent_pid: int) -> None:
    global _worker_function
    _worker_function = payload
    gc.freeze()  # Collecting an inherited CUDA tensor would abort a forked process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)  # OpenMP's threads do not survive a fork.
    if hasattr(os, "nice"):
        os.nice(5)  # The parent feeds the GPU, so it must not wait for a core.
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    # Windows keeps the parent's id after the parent has died.
    while os.getppid() == parent_pid and psutil.pid_exists(parent_pid):
        time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _run_task(chunk: Any, buffer_path: str | None) -> Any:
    global _worker_function
    if isinstance(_worker_function, bytes):  # Here an import error reaches the parent.
        _worker_function = pickle.loads(_worker_function)
    result = _worker_function(chunk)
    return result if buffer_path is None else write_result(buffer_path, result)
