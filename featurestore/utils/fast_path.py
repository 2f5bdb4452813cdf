"""A faster implementation with a fallback to the plain one if their results differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from featurestore.utils.log import logger


@dataclass(eq=False)
class CheckedFastPath:
    """A callable that uses `fast`, and falls back to `plain` if `fast` differs or raises.

    Attributes:
        description: Names the fast path in the logged reason for a fallback.
        fast: The faster implementation.
        plain: The reference implementation, with the same parameters.
        matches: Compares a result of `fast` with the result of `plain`.
        remaining_checks: How many more calls run both implementations and compare them.
        enabled: False after a fallback.
    """

    description: str
    fast: Callable[..., Any]
    plain: Callable[..., Any]
    matches: Callable[[Any, Any], bool]
    remaining_checks: int = 1
    enabled: bool = True

    def __call__(self, *arguments: Any) -> Any:
        if not self.enabled:
            return self.plain(*arguments)
        try:
            actual = self.fast(*arguments)
        except Exception as error:
            # If `plain` raises too, the input is at fault and the fast path stays enabled.
            expected = self.plain(*arguments)
            self._disable_fast_path(describe_exception(error))
            return expected
        if self.remaining_checks <= 0:
            return actual
        expected = self.plain(*arguments)
        if not self.matches(actual, expected):
            self._disable_fast_path(RESULT_DIFFERS)
            return expected
        self.remaining_checks -= 1
        return actual

    def _disable_fast_path(self, reason: str) -> None:
        if self.enabled:
            self.enabled = False
            log_fallback(self.description, reason)


RESULT_DIFFERS = "its result differs from the plain implementation's"


def describe_exception(error: BaseException) -> str:
    """Return the exception's type and the first line of its message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"


def log_fallback(description: str, reason: str) -> None:
    """Log that the fast path `description` is disabled, and why."""
    logger.warning(
        f"Disabled {description} ({reason}). The job continues with the slower implementation."
    )
