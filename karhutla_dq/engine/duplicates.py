"""Finds repeated keys in SQL."""

from karhutla_dq.backends.source import Source, rows_of
from karhutla_dq.rules.metrics import Duplicates, Found, Steps
from karhutla_dq.rules.rows import RowCheck, Unique
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.sql.nodes import TRUE, Literal, Op, Sql, all_of, any_of, joined, untrue

_MOST_CANDIDATES = 100_000


def _keyed(relation: Sql, metric: Duplicates, among: Sql = TRUE) -> tuple[Sql, list[Sql]]:
    labels = [Sql(f"k{index}") for index in range(len(metric.key))]
    key = joined(", ", (Sql("{} AS {}", *pair) for pair in zip(metric.key, labels, strict=True)))
    return Op.SELECT(key, relation, all_of(metric.where, among)), labels


def with_appended(source: Source, relation: Sql, appended: Sql, metric: Duplicates, before: Found) -> Found:
    """Updates an earlier count of duplicates by looking up only the appended rows' keys."""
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
    groups = Op.REPEATED_KEYS(joined(", ", labels), keyed)
    if not metric.examples:
        ((rows, distinct),) = rows_of(source, Sql("SELECT sum(n), count(*) FROM ({}) AS repeated", groups))
        return Found(int(rows or 0), distinct)
    template = "SELECT sum(n) OVER (), count(*) OVER (), * FROM ({}) AS repeated ORDER BY n DESC, {} LIMIT {}"
    found = rows_of(source, Sql(template, groups, joined(", ", labels), Literal(metric.examples)))
    return Found(int(found[0][0]), found[0][1], [(row[2:-1], row[-1]) for row in found]) if found else Found(0, 0)


def failing_in_duckdb(check: RowCheck, table: Table, shown: Sql) -> Steps[Sql]:
    """Like `check.failing`, and quicker for a key."""
    test = yield from check.test(table)
    if isinstance(test, Unique):
        # Hashes only name candidates, which is far quicker than a window over every row. The rule's test decides.
        hashed, examined = Sql("hash({})", joined(", ", test.key)), check.tested(table)
        (found,) = yield (Duplicates((hashed,), examined, _MOST_CANDIDATES),)
        if found.distinct <= _MOST_CANDIDATES:
            among = Column.of("", "UBIGINT", hashed).is_in(value for (value,), _ in found.examples)
            among = any_of(among, untrue(check.complete(table))) if check.nulls_fail else among
            table = table.narrowed(all_of(table.selected, among), dates_in_text=table.dates_in_text)
    return (yield from check.failing(table, shown, test))
