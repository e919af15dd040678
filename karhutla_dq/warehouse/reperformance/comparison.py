"""Whether a query gives again the rows that it gave, in any order. Only floats may differ, and only by rounding."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.protocol.reperformance import Outcome
from karhutla_dq.rules.quarantine import likeness
from karhutla_dq.warehouse.reperformance.kept_database import KeptDatabase

FLOATS = {"DOUBLE": 1e-12, "FLOAT": 1e-6}
"""The share of itself by which a value may differ with no more said."""
EPSILON = 2.0**-52
_REORDERINGS = 3
_NOISE_MARGIN = 100


class Comparison(NamedTuple):
    outcome: Outcome
    detail: str = ""


def same_rows(database: KeptDatabase, one: str, other: str, columns: Mapping[str, str]) -> bool:
    """Whether two relations hold exactly the same values in these columns, each row as often."""
    values = likeness(columns)[0].text or "1"
    left, right = (f"SELECT {values} FROM {each}" for each in (one, other))
    unmatched = f"SELECT 1 FROM ({left} EXCEPT ALL {right}) LIMIT 1"
    return _count(database, one) == _count(database, other) and not database.run(unmatched)


def compare(
    database: KeptDatabase,
    signed: str,
    run: Callable[[str], str],
    reads: Sequence[TableName],
    ignored: Collection[str] = (),
) -> Comparison:
    """`run` runs the query, keeps its rows under the name that it is given, and gives their relation."""
    again = run("again")
    columns, found = (
        {name: kind for name, kind in _columns(database, each).items() if fold(name) not in ignored}
        for each in (signed, again)
    )
    if list(columns.items()) != list(found.items()):
        return Comparison("differs", "its columns or their types are not the same")
    if same_rows(database, signed, again, columns):
        return Comparison("agrees")
    gaps = _gaps(database, signed, again, columns)
    if gaps is not None and not any(gaps):
        return Comparison("agrees", "but for the last digits of floats")
    # A sum that nets to almost nothing keeps the rounding errors of its large terms. Other orders show their size.
    bound, noise, is_stable = _rounding_bound(database, reads), [0.0] * len(gaps or ()), True
    for seed in range(_REORDERINGS):
        moved = _gaps_when_reordered(database, again, run, reads, columns, seed)
        is_stable &= moved is not None and all(each <= bound for each in moved)
        noise = [max(pair) for pair in zip(noise, moved or noise, strict=False)]
    if gaps is not None and all(gap <= min(bound, _NOISE_MARGIN * size) for gap, size in zip(gaps, noise, strict=True)):
        return Comparison("agrees", "but for what the order of adding floats changes")
    if not is_stable:
        return Comparison("not_performed", "its result is not the same, but it also changes with the order of its rows")
    counts = [_count(database, each) for each in (again, signed)]
    return Comparison(
        "differs", "it gives other values" if counts[0] == counts[1] else "it gives another number of rows"
    )


def _columns(database: KeptDatabase, relation: str) -> dict[str, str]:
    return {row[0]: row[1] for row in database.run(f"DESCRIBE SELECT * FROM {relation}")}


def _count(database: KeptDatabase, relation: str) -> int:
    return int(database.run(f"SELECT count(*) FROM {relation}")[0][0])


def _gaps(database: KeptDatabase, one: str, other: str, columns: Mapping[str, str]) -> list[float] | None:
    """Each float column's greatest difference that is beyond its last digits. None if anything else differs."""
    floats = {name: FLOATS[kind] for name, kind in columns.items() if kind in FLOATS}
    exact = {name: kind for name, kind in columns.items() if name not in floats}
    if not same_rows(database, one, other, exact):
        return None
    if not floats:
        return []
    values, labels = likeness(exact)
    selected = [*filter(None, [values.text]), *(f"{quote(name)} AS f{place}" for place, name in enumerate(floats))]
    # Coarsely first, so that a difference in one column's last digits does not pair the wrong rows.
    order = [label.text for label in labels] + [f"TRY_CAST(f{place} AS FLOAT)" for place in range(len(floats))]
    order += [f"f{place}" for place in range(len(floats))]
    left, right = (
        f"(FROM (SELECT {', '.join(selected)} FROM {each}) ORDER BY {', '.join(order)})" for each in (one, other)
    )
    gap = (
        "coalesce(max(CASE WHEN a.f{0} IS NOT DISTINCT FROM b.f{0} THEN 0"
        " WHEN NOT coalesce(isfinite(a.f{0}) AND isfinite(b.f{0}), false) THEN 'inf'::DOUBLE"
        " WHEN abs(a.f{0} - b.f{0}) <= {1} * abs(a.f{0}) THEN 0 ELSE abs(a.f{0} - b.f{0}) END), 0)"
    )
    gaps = ", ".join(gap.format(*each) for each in enumerate(floats.values()))
    return list(database.run(f"SELECT {gaps} FROM {left} AS a POSITIONAL JOIN {right} AS b")[0])


def _rounding_bound(database: KeptDatabase, reads: Sequence[TableName]) -> float:
    """The most by which the order of addition can change a sum of one of these tables' float columns."""
    bounds = [0.0]
    for table in reads:
        for name in (quote(name) for name, kind in database.tables[table].columns.items() if kind in FLOATS):
            total = f"sum(abs({name}) * {EPSILON}) FILTER (isfinite({name})) * count(*)"
            bounds.append(database.run(f"SELECT coalesce({total}, 0) FROM {table.sql}")[0][0])
    return max(bounds)


def _gaps_when_reordered(
    database: KeptDatabase,
    again: str,
    run: Callable[[str], str],
    reads: Sequence[TableName],
    columns: Mapping[str, str],
    seed: int,
) -> list[float] | None:
    """Runs the query with its tables' rows in another order, and then puts the tables back."""
    try:
        for number, table in enumerate(reads):
            aside = quote(f"karhutla aside {number}")
            database.run(f"ALTER TABLE {table.sql} RENAME TO {aside}")
            rows = f"{quote(table.catalog)}.{quote(table.schema)}.{aside}"
            database.run(f"CREATE TABLE {table.sql} AS FROM {rows} ORDER BY hash(row_number() OVER (), {seed})")
        return _gaps(database, again, run("reordered"), columns)
    finally:
        for number, table in enumerate(reads):
            rows = f"{quote(table.catalog)}.{quote(table.schema)}.{quote(f'karhutla aside {number}')}"
            database.run(f"DROP TABLE IF EXISTS {table.sql}")
            database.run(f"ALTER TABLE {rows} RENAME TO {quote(table.table)}")
