"""A scan whose rows come to Python, for what NumPy does faster than DuckDB: keys, and regexes on short text."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from karhutla_dq.backends.source import Source, batches
from karhutla_dq.engine.examples import MOST_FAILING_VALUES, FailingValues
from karhutla_dq.engine.fast.bitstreams import LONGEST, TooCostly, count_matches
from karhutla_dq.engine.fast.sorting import KeySort
from karhutla_dq.errors import DataError
from karhutla_dq.rules.metrics import Count, Duplicates, Metric
from karhutla_dq.rules.search import Search, search_in
from karhutla_dq.rules.table import Column
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import TRUE, Literal, Op, Sql, joined, when


def measure(
    source: Source, relation: Sql, rows: int, metrics: Sequence[Count | Duplicates], failing_values: FailingValues
) -> dict[Metric, Any]:
    counts = [metric for metric in metrics if isinstance(metric, Count) and source.is_near]
    try:
        if searches := {metric: found for metric in counts if (found := search_in(metric.where))}:
            with suppress(TooCostly):
                return _scan(source, relation, rows, metrics, searches, failing_values)
        return _scan(source, relation, rows, metrics, {}, failing_values)
    except OSError as error:
        raise DataError(f"Temporary files cannot be written: {error.strerror}. Set TMPDIR to a roomy folder") from None


def _scan(
    source: Source,
    relation: Sql,
    rows: int,
    metrics: Sequence[Count | Duplicates],
    searches: dict[Count, tuple[Search, Sql]],
    failing_values: FailingValues,
) -> dict[Metric, Any]:
    with ExitStack() as stack:
        keys = {m: KeySort(source, relation, m, rows, stack) for m in metrics if isinstance(m, Duplicates)}
        counts = {metric: 0 for metric in metrics if isinstance(metric, Count)}
        read: dict[Metric, Sql] = {metric: key.number for metric, key in keys.items()}
        read |= {metric: when(rest, _text(search.column)) for metric, (search, rest) in searches.items()}
        # Each is NULL in the rows that do not count. A text that comes anyway shows where it is present.
        present = {search.column.present: read[m] for m, (search, rest) in searches.items() if rest == TRUE}
        read |= {m: present.get(m.where) or Sql("nullif({}, FALSE)", m.where) for m in counts if m not in read}
        failed: dict[Count, list[str]] = {metric: [] for metric in searches}
        selected = list(dict.fromkeys(read.values()))
        scope, *others = {metric.where.scope or TRUE for metric in metrics}
        select = Op.SELECT(joined(", ", selected), relation, TRUE if others else scope)
        for batch in batches(source, select):
            columns = dict(zip(selected, batch.columns, strict=True))
            for metric, key in keys.items():
                key.add(columns[read[metric]])
            for count in counts:
                column = columns[read[count]]
                if count in searches:
                    counts[count] += count_matches(searches[count][0], column, failed[count], MOST_FAILING_VALUES + 1)
                else:
                    counts[count] += len(column) - column.null_count
            if not counts and all(key.gave_up for key in keys.values()):
                break
        for count, texts in failed.items():
            failing_values.note(count, searches[count][0].column.text, [*texts, ""])
        return dict([*counts.items(), *((metric, key.found()) for metric, key in keys.items())])


def _text(column: Column) -> Sql:
    """The column's text. One too long for bit streams is replaced by a short stand-in that is still too long."""
    if column.kind not in (Kind.TEXT, Kind.OTHER) or column.type == "UUID":
        return column.text
    return Sql("(CASE WHEN strlen({0}) > {1} THEN repeat(' ', {1} + 1) ELSE {0} END)", column.text, Literal(LONGEST))
