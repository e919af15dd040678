"""What differs between two runs of a report, for a person at a terminal."""

import difflib
from collections.abc import Iterator
from itertools import groupby

from karhutla_dq.cli.output.words import counted
from karhutla_dq.protocol.report_diff import Cause, ReportDiff, ResultDiff, RowChange

_HEADINGS = {"sql": "SQL", "access": "Masks and filters"}


def diff_lines(diff: ReportDiff) -> Iterator[str]:
    """The lines hold the reports' own text, so pass each through `printable`."""
    for side, report in (("Old", diff.old), ("New", diff.new)):
        about = ", ".join(filter(None, [report.period, report.state, f"by {report.run_by}"]))
        yield f"{side}: {report.name} {report.report_id} ({about})"
    if diff.new.reason:
        yield f"Reason: {diff.new.reason}"
    yield ""
    for result in diff.results:
        yield from _result(result)
    if not diff.figures_differ:
        yield "The figures are the same."
    for kind, causes in groupby(diff.causes, lambda cause: cause.kind):
        yield from ("", f"{_HEADINGS.get(kind, f'{kind.capitalize()}s')}:")
        yield from (line for cause in causes for line in _cause(cause))
    if not diff.causes:
        yield from ("", "Nothing that the evidence records behind them differs.")
    yield from diff.notes


def _result(result: ResultDiff) -> Iterator[str]:
    counts = ", ".join(f"{counted(count, 'row')} {change}" for change, count in result.counts.items())
    yield f"Figures{f' of the sheet {result.sheet}' if result.sheet else ''}: {counts or 'the columns differ'}"
    for change, columns in (("added", result.added_columns), ("removed", result.removed_columns)):
        if columns:
            yield f"  {change:8} the columns {', '.join(columns)}"
    yield from map(_row, result.rows)
    if more := sum(result.counts.values()) - len(result.rows):
        yield f"  and {more:,} more. --limit shows them"
    if not result.key and {"added", "removed"} <= result.counts.keys() and not result.sheet:
        yield "  To pair these rows, give the report a `key` in config/reports.yaml."


def _row(row: RowChange) -> str:
    figures = []
    for each in row.figures:
        old, new = _value(each.old), _value(each.new)
        shown = {"added": new, "removed": old, "changed": f"{old} -> {new}"}[row.change]
        figures.append(f"{each.column} {shown}{f' ({each.difference})' if each.difference else ''}")
    key = ", ".join(f"{column}={_value(value)}" for column, value in row.key.items())
    return f"  {row.change:8} {': '.join(filter(None, [key, ', '.join(figures)]))}"


def _value(text: str | None) -> str:
    """Quoted where it could be misread."""
    return "NULL" if text is None else repr(text) if text in ("", "NULL") or text != text.strip() else text


def _cause(cause: Cause) -> Iterator[str]:
    if cause.old is None or cause.new is None:
        yield f"  {'removed' if cause.new is None else 'added':8} {cause.subject}: {cause.old or cause.new or ''}"
    elif cause.kind == "sql":
        yield f"  changed  {cause.subject}:"
        lines = list(difflib.unified_diff(cause.old.splitlines(), cause.new.splitlines(), n=0, lineterm=""))[2:]
        yield from (f"{'':11}{line[0]} {line[1:].expandtabs(4)}" for line in lines if not line.startswith("@@"))
    else:
        old, new = cause.verdicts or (cause.old, cause.new)
        yield f"  changed  {cause.subject}: {old} -> {new}"
