"""Finds repeated keys. Hashes only name candidates: real values decide."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, TypeAlias

from karhutla_dq.rules.metrics import Duplicates, Found
from karhutla_dq.rules.sql import TRUE, Literal, Sql, all_of, joined
from karhutla_dq.sources.source import Source, batches, rows_of

if TYPE_CHECKING:
    import numpy as np

Hashes: TypeAlias = "np.ndarray[Any, Any]"

_HASHES_AT_ONCE = 10_000_000  # up to here, 31 bits of a hash sort twice as fast as 63, and add few candidates
_MOST_PART_BITS = 6  # 64 open files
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
    import numpy as np

    type_name, width, shift = ("UINTEGER", 4, 33) if rows <= _HASHES_AT_ONCE else ("UBIGINT", 8, 1)
    # Never 0, which stands for a row that is not examined.
    hashed = Sql(f"CAST((hash({{}}) >> {shift}) + 1 AS {type_name})", joined(", ", metric.key))
    zeroed = Sql(f"CASE WHEN {{}} THEN {{}} ELSE CAST(0 AS {type_name}) END", metric.where, hashed)
    selected = joined(", ", [zeroed, *(Sql("nullif({}, FALSE)", rider) for rider in riders)])
    counts = [0] * len(riders)

    def hashes() -> Iterator[Hashes]:
        for batch in batches(
            source, Sql("SELECT {} FROM {} WHERE {}", selected, relation, TRUE if riders else metric.where)
        ):
            column, *ridden = batch.columns
            for index, met in enumerate(ridden):
                counts[index] += len(met) - met.null_count
            # From the buffer, since pyarrow's own conversion imports pandas.
            fresh = np.frombuffer(column.buffers()[1], f"u{width}", len(column), width * column.offset)
            yield fresh if fresh.all() else fresh[fresh != 0]

    candidates: list[int] = []
    for part in _in_parts(hashes(), -(-rows // _HASHES_AT_ONCE), f"u{width}"):
        part.sort()
        same = part[1:] == part[:-1]
        same[1:] &= ~same[:-1]
        if len(candidates) + np.count_nonzero(same) > _MOST_CANDIDATES:
            return None, counts
        candidates += part[1:][same].tolist()
    if not candidates:
        return Found(0, 0), counts
    listed = Sql("from_json({}, {})", Literal(str(candidates)), Literal(f'["{type_name}"]'))
    return by_grouping(source, relation, metric, Sql("({} IN (SELECT unnest({})))", hashed, listed)), counts


def _in_parts(chunks: Iterable[Hashes], parts: int, dtype: str) -> Iterator[Hashes]:
    """All the hashes, with equal ones in the same part. Several parts wait in temporary files, to bound memory."""
    import numpy as np

    if parts < 2:
        yield np.concatenate([np.empty(0, dtype), *chunks])
        return
    bits = min((parts - 1).bit_length(), _MOST_PART_BITS)
    with ExitStack() as stack:
        files = [stack.enter_context(TemporaryFile()) for _ in range(2**bits)]
        for chunk in chunks:
            owners = chunk.astype(np.uint8) & (2**bits - 1)
            ends = np.bincount(owners, minlength=len(files)).cumsum()
            for file, piece in zip(files, np.split(chunk[owners.argsort(kind="stable")], ends[:-1]), strict=True):
                file.write(piece.data)
        for file in files:
            file.seek(0)
            yield np.fromfile(file, dtype)
