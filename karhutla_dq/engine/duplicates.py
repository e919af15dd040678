"""Finds repeated keys. Hashes only name candidates: real values decide."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from karhutla_dq.rules.metrics import Duplicates, Found
from karhutla_dq.rules.sql import TRUE, Literal, Sql, all_of, joined
from karhutla_dq.sources.source import Source, batches, rows_of

if TYPE_CHECKING:
    import numpy as np

    Hashes = np.ndarray[Any, np.dtype[np.uint64]]

_HASHES_AT_ONCE = 20_000_000  # 160 MB. A longer table is searched in several passes.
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


class Search:
    """Sorting the keys' hashes takes a quarter of the time and memory of grouping the keys."""

    def __init__(self, source: Source, relation: Sql, metric: Duplicates, rows: int) -> None:
        self._source = source
        self._relation = relation
        self._metric = metric
        self._passes = -(-rows // _HASHES_AT_ONCE)
        self._rows = rows
        self._hash = Sql("hash({})", joined(", ", metric.key))
        self._candidates: list[Future[Hashes]] = []

    def begin(self) -> None:
        sorter = ThreadPoolExecutor(1)
        candidates = []
        for part in range(self._passes):
            share = Sql(f"({{}} % {self._passes} = {part})", self._hash) if self._passes > 1 else TRUE
            candidates.append(sorter.submit(_repeated, self._hashes(all_of(self._metric.where, share))))
            if self._passes > 1:
                candidates[-1].result()  # one part in memory at a time
        sorter.shutdown(wait=False)
        self._candidates = candidates

    def finish(self) -> Found | None:
        """None if the keys had better be grouped."""
        parts = [part.result() for part in self._candidates]
        if len(parts) != self._passes or sum(map(len, parts)) > _MOST_CANDIDATES:
            return None
        if not (hashes := [value for part in parts for value in part.tolist()]):
            return Found(0, 0)
        among = Sql("""({} IN (SELECT unnest(from_json({}, '["UBIGINT"]'))))""", self._hash, Literal(str(hashes)))
        return by_grouping(self._source, self._relation, self._metric, among)

    def _hashes(self, where: Sql) -> "Hashes":
        import numpy as np

        hashes, filled = np.empty(self._rows // self._passes + 2**16, np.uint64), 0
        for batch in batches(self._source, Sql("SELECT {} FROM {} WHERE {}", self._hash, self._relation, where)):
            column = batch.column(0)
            if filled + len(column) > len(hashes):
                hashes = np.resize(hashes, 2 * (filled + len(column)))
            # From the buffer, since pyarrow's own conversion imports pandas.
            hashes[filled : filled + len(column)] = np.frombuffer(
                column.buffers()[1], np.uint64, len(column), 8 * column.offset
            )
            filled += len(column)
        return hashes[:filled]


def _repeated(hashes: "Hashes") -> "Hashes":
    import numpy as np

    hashes.sort()
    same = hashes[1:] == hashes[:-1]
    same[1:] &= ~same[:-1].copy()
    return np.asarray(hashes[1:][same])
