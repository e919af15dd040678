"""Compares two results, row by row. Values are compared as exact text, so no number passes through a float."""

from contextlib import suppress
from decimal import Context, Decimal, InvalidOperation
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.names import fold, quote
from karhutla_dq.protocol.report_diff import FigureChange, ResultDiff, RowChange, RowChangeKind

_EXACT = Context(prec=1000)
# 1.50 and 1.5 are the same figure, as are 2.0 and 2.
_NO_TRAILING_ZEROS = r"regexp_replace({}, '^(-?\d+)(?:\.0*|(\.\d*[1-9])0+)$', '\1\2')"

Values = list[str | None]


class _Column(NamedTuple):
    old: "pa.Field[pa.DataType]"
    new: "pa.Field[pa.DataType]"


def compare_results(
    database: duckdb.DuckDBPyConnection,
    sheet: str | None,
    old: Path | None,
    new: Path | None,
    key: list[str],
    limit: int,
) -> ResultDiff:
    """A run that lacks the sheet has no columns. With no `key`, only two lone rows are paired."""
    before, after = ({fold(each.name): each for each in pq.read_schema(at)} if at else {} for at in (old, new))
    shared = {name: _Column(before[name], field) for name, field in after.items() if name in before}
    names = list(dict.fromkeys(map(fold, key)))
    keys = [shared.pop(name) for name in names] if shared.keys() >= set(names) else []
    columns = [*keys, *shared.values()]
    counts: dict[RowChangeKind, int] = {}
    rows = []
    if old and new and columns:
        _pair(database, old, new, columns, len(keys))
        counts = dict(database.execute("SELECT change, count(*) FROM pairs GROUP BY ALL ORDER BY ALL").fetchall())
        first = database.execute("SELECT change, old, new FROM pairs ORDER BY coalesce(old, new) LIMIT ?", [limit])
        rows = [_row(columns, len(keys), *each) for each in first.fetchall()]
    return ResultDiff(
        sheet=sheet,
        key=[each.new.name for each in keys],
        numbers=[each.new.name for each in shared.values() if all(map(_is_number, each))],
        added_columns=[field.name for name, field in after.items() if name not in before],
        removed_columns=[field.name for name, field in before.items() if name not in after],
        counts=counts,
        rows=rows,
    )


def _pair(database: duckdb.DuckDBPyConnection, old: Path, new: Path, columns: list[_Column], keys: int) -> None:
    """Makes the table `pairs`. Equal rows cancel out, and two of the rest are paired if no other has their key."""
    sides = []
    for side, sign in (("old", -1), ("new", 1)):
        texts = ", ".join(_as_text(getattr(column, side), column) for column in columns)
        sides.append(f"SELECT [{texts}] AS cells, {sign} AS sign FROM read_parquet(${side}, hive_partitioning = false)")
    may_pair = keys > 0 or all(pq.read_metadata(path).num_rows == 1 for path in (old, new))
    database.execute(
        f"""
        CREATE OR REPLACE TABLE pairs AS
        WITH uneven AS (
            SELECT cells, cells[1:{keys}] AS key, sum(sign)::BIGINT AS net
            FROM ({" UNION ALL ".join(sides)}) GROUP BY cells HAVING net <> 0
        ), marked AS (
            SELECT *, {may_pair} AND sum(abs(net)) OVER same = 2 AND sum(net) OVER same = 0 AS paired
            FROM uneven WINDOW same AS (PARTITION BY key)
        )
        SELECT 'changed' AS change, first(cells) FILTER (net < 0) AS old, first(cells) FILTER (net > 0) AS new
        FROM marked WHERE paired GROUP BY key
        UNION ALL
        SELECT if(net < 0, 'removed', 'added'), if(net < 0, cells, NULL), if(net > 0, cells, NULL)
        FROM (SELECT *, unnest(range(abs(net))) FROM marked WHERE NOT paired)
        """,
        {"old": str(old), "new": str(new)},
    )


def _is_number(field: "pa.Field[pa.DataType]") -> bool:
    return any(test(field.type) for test in (pa.types.is_integer, pa.types.is_decimal, pa.types.is_floating))


def _as_text(field: "pa.Field[pa.DataType]", column: _Column) -> str:
    text = f"CAST({quote(field.name)} AS VARCHAR)"
    is_spelled_alike = column.old.type == column.new.type and not pa.types.is_floating(field.type)
    return _NO_TRAILING_ZEROS.format(text) if _is_number(field) and not is_spelled_alike else text


def _shown(text: str | None, field: "pa.Field[pa.DataType]") -> str | None:
    """A decimal gets the zeros of its scale back."""
    return f"{Decimal(text):.{field.type.scale}f}" if text and pa.types.is_decimal(field.type) else text


def _row(columns: list[_Column], keys: int, change: RowChangeKind, old: Values | None, new: Values | None) -> RowChange:
    absent: Values = [None] * len(columns)
    key, figures = {}, []
    for place, (column, was, now) in enumerate(zip(columns, old or absent, new or absent, strict=True)):
        before, after = _shown(was, column.old), _shown(now, column.new)
        if place < keys:
            key[column.new.name] = after if new else before
        elif was != now or change != "changed":
            difference = _difference(before, after) if all(map(_is_number, column)) else None
            figures.append(FigureChange(column=column.new.name, old=before, new=after, difference=difference))
    return RowChange(change=change, key=key, figures=figures)


def _difference(old: str | None, new: str | None) -> str | None:
    with suppress(InvalidOperation):
        if old and new and (difference := _EXACT.subtract(Decimal(new), Decimal(old))).is_finite():
            return f"{difference:+f}"
    return None
