"""The progress of a query, so that a rerun requests only unread results.

The field names are the keys in a collection's state file.
"""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass
class ResultRange:
    """Unread results of a query, newest first. A bound is an X post id or a Bluesky timestamp."""

    since: str | None = None
    until: str | None = None
    cursor: str | None = None
    """The service's token for the next page."""
    oldest_read: str | None = None

    def drop_expired_constraint(self) -> bool:
        """Drop the cursor, or else `since`. Return whether the range can be requested again."""
        if self.cursor:
            self.cursor = None
            self.until = self.oldest_read
            return self.until is not None
        # X rejects a `since_id` older than its seven-day window, so the whole window is unread.
        had_since = self.since is not None
        self.since = None
        return had_since

    @property
    def has_constraints(self) -> bool:
        return bool(self.cursor or self.since or self.until)

    @property
    def starts_at_newest(self) -> bool:
        return self.cursor is None and self.until is None


@dataclass
class QueryState:
    """The progress of one query. `unread` is ordered from the newest range to the oldest."""

    newest_read: str | None = None
    unread: list[ResultRange] = field(default_factory=list)
    is_running: bool = False
    """True from the start of a run to its normal end."""

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "QueryState":
        ranges = [ResultRange(**bounds) for bounds in values["unread"]]
        return cls(values["newest_read"], ranges, values["is_running"])

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def start_run(self) -> None:
        """Resume an interrupted run, or else put the posts since the last run first."""
        if not self.unread or not (self.is_running or self.unread[0].starts_at_newest):
            self.unread.insert(0, ResultRange(since=self.newest_read))
        self.is_running = True

    def record_page(self, next_cursor: str | None, newest: str | None, oldest: str | None) -> None:
        """Advance the first unread range past a page whose posts were all handled."""
        current = self.unread[0]
        if current.starts_at_newest or self.newest_read is None:
            self.newest_read = newest or self.newest_read
        if next_cursor in (None, current.cursor):
            del self.unread[0]
        else:
            current.cursor = next_cursor
            current.oldest_read = oldest or current.oldest_read
