"""The report that each step of a read returns with its result."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import chain

from featurestore.utils.errors import format_list


@dataclass(frozen=True)
class ReadReport:
    """What a step found out about a source. `first + second` merges the reports of two steps.

    Attributes:
        problems: Descriptions of the problems that did not stop the read, in order.
        export_name: Name of the platform export or payload format that was recognized.
        roles: The source's column for each role.
        encodings: Encodings of the text files that were decoded.
        used_files: Paths of the tables and text files that were read.
        missing_columns: Those of `text` and `image_path` that the source has no column for.
        missing_text_ids: Ids of the posts whose text file does not exist.
    """

    problems: tuple[str, ...] = ()
    export_name: str = ""
    roles: Mapping[str, str] = field(default_factory=dict)
    encodings: Set[str] = frozenset()
    used_files: Set[str] = frozenset()
    missing_columns: Set[str] = frozenset()
    missing_text_ids: Set[str] = frozenset()

    def __add__(self, other: "ReadReport") -> "ReadReport":
        return merge_reports([self, other])


def merge_reports(reports: Sequence[ReadReport]) -> ReadReport:
    """Merge `reports` in linear time. A later export name or role replaces an earlier one."""
    export_names = [report.export_name for report in reports if report.export_name]
    return ReadReport(
        problems=tuple(chain.from_iterable(report.problems for report in reports)),
        export_name=export_names[-1] if export_names else "",
        roles={role: name for report in reports for role, name in report.roles.items()},
        encodings=_merge_sets(report.encodings for report in reports),
        used_files=_merge_sets(report.used_files for report in reports),
        missing_columns=_merge_sets(report.missing_columns for report in reports),
        missing_text_ids=_merge_sets(report.missing_text_ids for report in reports),
    )


def report_problem(description: str, items: Iterable[object]) -> ReadReport:
    """Return a report that counts and lists `items`, or an empty report if there are none."""
    values = list(items)
    if not values:
        return ReadReport()
    return ReadReport(problems=(f"{description} ({len(values):,}): {format_list(values)}",))


def _merge_sets(sets: Iterable[Set[str]]) -> frozenset[str]:
    return frozenset(chain.from_iterable(sets))
