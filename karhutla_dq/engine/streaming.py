"""A scan whose rows come to Python, for what NumPy does faster than DuckDB: keys, and regexes on short text."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from karhutla_dq.engine.bitstreams import TooCostly, count_matches
from karhutla_dq.engine.sorting import KeySort
from karhutla_dq.errors import DataError
from karhutla_dq.rules.metrics import Count, Duplicates, Metric
from karhutla_dq.rules.regex import Search, search_in
from karhutla_dq.rules.sql import PRESENT, Sql, joined
from karhutla_dq.sources.source import QueryError, Source, batches


def measure(source: Source, relation: Sql, rows: int, metrics: Sequence[Count | Duplicates]) -> dict[Metric, Any]:
    counts = [metric for metric in metrics if isinstance(metric, Count) and source.is_near]
    try:
        if searches := {metric: found for metric in counts if (found := search_in(metric.where))}:
            with suppress(TooCostly, QueryError):  # a batch's text may also be more than Arrow can hold
                return _scan(source, relation, rows, metrics, searches)
        return _scan(source, relation, rows, metrics, {})
    except OSError as error:
        raise DataError(f"Temporary files cannot be written: {error.strerror}. Set TMPDIR to a roomy folder") from None


def _scan(
    source: Source,
    relation: Sql,
    rows: int,
    metrics: Sequence[Count | Duplicates],
    searches: dict[Count, tuple[Search, Sql]],
) -> dict[Metric, Any]:
    with ExitStack() as stack:
        keys = {m: KeySort(source, relation, m, rows, stack) for m in metrics if isinstance(m, Duplicates)}
        counts = {metric: 0 for metric in metrics if isinstance(metric, Count)}
        read: dict[Metric, Sql] = {metric: key.number for metric, key in keys.items()}
        read |= {metric: text for metric, (_, text) in searches.items()}
        # Each is NULL in the rows that do not count. A text that comes anyway shows where it is present.
        present = {Sql(PRESENT, text): text for _, text in searches.values()}
        read |= {m: present.get(m.where) or Sql("nullif({}, FALSE)", m.where) for m in counts if m not in read}
        selected = list(dict.fromkeys(read.values()))
        for batch in batches(source, Sql("SELECT {} FROM {}", joined(", ", selected), relation)):
            columns = dict(zip(selected, batch.columns, strict=True))
            for metric, key in keys.items():
                key.add(columns[read[metric]])
            for count in counts:
                column = columns[read[count]]
                if count in searches:
                    counts[count] += count_matches(searches[count][0], column)
                else:
                    counts[count] += len(column) - column.null_count
        return dict([*counts.items(), *((metric, key.found()) for metric, key in keys.items())])
