"""The logger of both packages, and progress bars that follow its level."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _ConsoleHandler(logging.Handler):
    """Writes above any progress bar: to stderr, or to stdout in Jupyter, where stderr is red."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stdout if _is_notebook() else sys.stderr)


console_handler = _ConsoleHandler()
logger = logging.getLogger("disaster_mmsa")
logger.addHandler(console_handler)
logger.propagate = False  # A handler on the root logger would print each message twice.
if logger.level == logging.NOTSET:  # A level that the user set before this import is kept.
    logger.setLevel(logging.INFO)


def create_progress_bar(
    title: str, total: int | None, unit: str, bar_format: str | None = None
) -> tqdm:
    """Return a progress bar, which is disabled if the logger's level is above INFO."""
    # A log file keeps every redraw, so non-interactive output is redrawn less often.
    is_interactive = sys.stderr.isatty() or _is_notebook()
    return tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        mininterval=0.3 if is_interactive else 20,
        bar_format=bar_format,
        disable=not logger.isEnabledFor(logging.INFO),
    )


@contextmanager
def track_progress(title: str, job_count: int = 1) -> Iterator[Callable[[float], object]]:
    """Show a percentage bar, and yield a callback that advances it by a fraction of one job."""
    completed_jobs = 0.0

    def advance_bar(fraction: float) -> None:
        nonlocal completed_jobs
        completed_jobs += fraction
        bar.update(round(100 * completed_jobs / job_count) - bar.n)

    with create_progress_bar(title, 100, "%", "{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        yield advance_bar
