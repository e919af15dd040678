"""Finds repeated keys. Hashes only name candidates: real values decide."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from karhutla_dq.rules.metrics import Duplicates, Found
from karhutla_dq.rules.sql import TRUE, Literal, Sql, all_of, joined
from karhutla_dq.sources.source import Source, batches, rows_of

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

_HASHES_AT_ONCE = 17_000_000  # 136 MB. A longer table is searched in several passes.
_SHORT_HASHES = 10_000_000  # up to here, 31 bits sort twice as fast and add few candidates
_MOST_CANDIDATES = 100_000  # with more, grouping all rows is quicker than listing them in a query


def _keyed(relation: Sql, metric: Duplicates, among: Sql = TRUE) -> tuple[Sql, list[Sql]]:
    labels = [Sql(f"k{index}") for index in range(len(metric.key))]
    key = joined(", ", (Sql("{} AS {}", *pair) for pair in zip(metric.key, labels, strict=True)))
    return Sql("SELECT {} FROM {} WHERE {}", key, relation, all_of(metric.where, among)), labels


def with_appended(source: Source, relation: Sql, appended: Sql, metric: Duplicates, before: Found) -> Found:
    """Probes the table for the appended rows' keys only."""
    (everywhere, labels), (fresh, _) = _keyed(relation, metric), _keyed(appended, metric)
    added = Sql("SELECT {0}, count(*) AS n FROM ({1}) AS fresh GROUP BY {0}", joined(", ", labels), fresh)
    same = all_of(*(Sql("stored.{0} IS NOT DISTINCT FROM added.{0}", label) for label in labels))
    key = joined(", ", (Sql("added.{}", label) for label in labels))
    template = (
        "SELECT count(*) AS now, count(*) - min(n) AS was FROM ({}) AS stored JOIN ({}) AS added ON {} GROUP BY {}"
    )
    changes = (
        "SELECT sum(now - CASE WHEN was > 1 THEN was ELSE 0 END), count(CASE WHEN was < 2 THEN 1 END)"
        " FROM ({}) AS probed WHERE now > 1"
    )
    ((rows, distinct),) = rows_of(source, Sql(changes, Sql(template, everywhere, added, same, key)))
    return Found(before.rows + int(rows or 0), before.distinct + distinct)


def by_grouping(source: Source, relation: Sql, metric: Duplicates, among: Sql = TRUE) -> Found:
    keyed, labels = _keyed(relation, metric, among)
    groups = Sql(
        "SELECT {0}, count(*) AS n FROM ({1}) AS keyed GROUP BY {0} HAVING count(*) > 1", joined(", ", labels), keyed
    )
    if not metric.examples:
        ((rows, distinct),) = rows_of(source, Sql("SELECT sum(n), count(*) FROM ({}) AS repeated", groups))
        return Found(int(rows or 0), distinct)
    template = "SELECT sum(n) OVER (), count(*) OVER (), * FROM ({}) AS repeated ORDER BY n DESC, {} LIMIT {}"
    found = rows_of(source, Sql(template, groups, joined(", ", labels), Literal(metric.examples)))
    return Found(int(found[0][0]), found[0][1], [(row[2:-1], row[-1]) for row in found]) if found else Found(0, 0)


def by_sorting(
    source: Source, relation: Sql, metric: Duplicates, rows: int, riders: Sequence[Sql]
) -> tuple[Found | None, list[int]]:
    """Sorting the keys' hashes takes a quarter of the time and memory of grouping. None if too many keys repeat.

    The same scan counts the rows that meet each of `riders`.
    """
    short, passes = rows <= _SHORT_HASHES, -(-rows // _HASHES_AT_ONCE)
    type_name, width, shift = ("UINTEGER", 4, 33) if short else ("UBIGINT", 8, 1)
    # Never 0, which stands for a row that is streamed only for the riders.
    hashed = Sql(f"CAST((hash({{}}) >> {shift}) + 1 AS {type_name})", joined(", ", metric.key))
    candidates: list[int] = []
    counts = [0] * len(riders)

    def hashes_of(select: Sql) -> Iterator["pa.Array"]:
        for batch in batches(source, select):
            for index, met in enumerate(batch.columns[1:]):
                counts[index] += len(met) - met.null_count
            yield batch.column(0)

    for part in range(passes):
        where = all_of(metric.where, Sql(f"({{}} % {passes} = {part})", hashed) if passes > 1 else TRUE)
        select = Sql("SELECT {} FROM {} WHERE {}", hashed, relation, where)
        if riders and not part:
            zeroed = Sql(f"CASE WHEN {{}} THEN {{}} ELSE CAST(0 AS {type_name}) END", where, hashed)
            select = Sql(
                "SELECT {} FROM {}",
                joined(", ", [zeroed, *(Sql("nullif({}, FALSE)", rider) for rider in riders)]),
                relation,
            )
        repeated = _repeated(hashes_of(select), rows // passes, width)
        if len(candidates) + len(repeated) > _MOST_CANDIDATES:
            return None, counts
        candidates += repeated.tolist()
    if not candidates:
        return Found(0, 0), counts
    listed = Sql("from_json({}, {})", Literal(str(candidates)), Literal(f'["{type_name}"]'))
    return by_grouping(source, relation, metric, Sql("({} IN (SELECT unnest({})))", hashed, listed)), counts


def _repeated(columns: Iterable["pa.Array"], expected: int, width: int) -> "np.ndarray[Any, Any]":
    import numpy as np

    hashes, filled = np.empty(expected + 2**16, f"u{width}"), 0
    for column in columns:
        # From the buffer, since pyarrow's own conversion imports pandas.
        fresh = np.frombuffer(column.buffers()[1], hashes.dtype, len(column), width * column.offset)
        fresh = fresh if fresh.all() else fresh[fresh != 0]
        end = filled + len(fresh)
        if end > len(hashes):
            hashes = np.resize(hashes, 2 * end)
        hashes[filled:end] = fresh
        filled = end
    hashes = hashes[:filled]
    hashes.sort()
    same = hashes[1:] == hashes[:-1]
    same[1:] &= ~same[:-1]
    return np.asarray(hashes[1:][same])
