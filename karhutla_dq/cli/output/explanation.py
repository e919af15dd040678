"""Why rules fail, for a person at a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from click import style

from karhutla_dq.advice.explaining import Excerpt, Explanation
from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.readers.export import as_text
from karhutla_dq.rules.results import Validation


def render(validation: Validation, explanations: Sequence[Explanation], passes: Mapping[str, datetime] | None) -> str:
    failed = (
        f"{len(explanations)} of {counted(len(validation.results), 'rule')} fail" if explanations else "no rule fails"
    )
    lines = [printable(f"{validation.target}, suite {validation.suite.name}: {failed}")]
    for explanation in sorted(explanations, key=lambda each: not each.result.rule.critical):
        rule = explanation.result.rule
        lines += [
            "",
            style(printable(f"{rule.name} ({rule.severity})"), fg="red" if rule.critical else "yellow", bold=True),
        ]
        lines += [f"  {title:<12}{printable(text)}" for title, text in _facts(explanation, passes)]
    return "\n".join(lines) + "\n"


def _facts(explanation: Explanation, passes: Mapping[str, datetime] | None) -> Iterator[tuple[str, str]]:
    result = explanation.result
    yield "Expected", " ".join(result.rule.description.split())
    yield "Found", result.summary
    for index, offender in enumerate(explanation.offenders):
        nearest = "" if offender.nearest is None else f"; the nearest allowed is {_shown(offender.nearest)}"
        yield "" if index else "Commonest", f"{_shown(offender.value)} in {counted(offender.rows, 'row')}{nearest}"
    for title, key in (("Unexpected", "partial_unexpected_list"), ("Missing", "partial_missing_list")):
        if not explanation.offenders and result.result.get(key):
            yield title, ", ".join(map(_shown, result.result[key]))
    for index, place in enumerate(explanation.clusters):
        share = f"{place.failures:,} of the failures, in {counted(place.rows, 'row')}"
        yield "" if index else "Gathered at", f"{place.column} = {place.value}: {share}"
    for excerpt in explanation.excerpts:
        yield from (("" if index else excerpt.title, line) for index, line in enumerate(_lines(excerpt)))
    if explanation.unlisted:
        yield "Not listed", explanation.unlisted
    if passes is not None:
        last = passes.get(result.rule.name)
        yield "Last passed", f"{last:%Y-%m-%d %H:%M} UTC" if last else "not in its recent history"


def _lines(excerpt: Excerpt) -> Iterator[str]:
    """A small table, with numbers to the right."""
    columns = []
    for place, name in enumerate(excerpt.columns):
        values = [row[place] for row in excerpt.rows]
        cells = [printable(name), *_cells(values)]
        width = max(map(len, cells))
        is_numeric = all(value is None or type(value) in (int, float, Decimal) for value in values)
        columns.append([cell.rjust(width) if is_numeric else cell.ljust(width) for cell in cells])
    yield from ("  ".join(line).rstrip() for line in zip(*columns, strict=True))
    if excerpt.has_more:
        yield f"These are the first {len(excerpt.rows)}. --export FILE writes them all."


def _cells(values: Sequence[Any]) -> list[str]:
    """A column's decimals all get as many places as the longest needs."""
    fractions = (f"{value:f}".partition(".")[2] for value in values if isinstance(value, Decimal))
    places = max((max(len(each.rstrip("0")), min(len(each), 2)) for each in fractions), default=0)
    return [
        f"{value:,.{places}f}" if isinstance(value, Decimal) else printable(as_text(value, "NULL")[:200])
        for value in values
    ]


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_shown, value))})"
    return "NULL" if value is None else repr(value[:200]) if isinstance(value, str) else str(value)
