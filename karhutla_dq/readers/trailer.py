"""Ties the rows of each file out against the count and the totals in its last line."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.names import fold, quote
from karhutla_dq.readers.cells import Row
from karhutla_dq.readers.load import FILE_NUMBER, LOADED, Load
from karhutla_dq.readers.shapes import GROUPING_SPACES, MINUS
from karhutla_dq.sql.kinds import Kind, kind_of

_SIGNED = re.compile(rf"\+?(?P<plus>[^-+(){MINUS}]+)\+?|[-{MINUS}](?P<before>.+)|(?P<after>.+)-|\((?P<round>.+)\)")


def missing_trailer(path: Path) -> DataError:
    return _not_tied_out(path, "its last line is not the trailer that config/tables.yaml describes")


def _not_tied_out(path: Path, cause: str) -> DataError:
    return DataError(
        f"{path.name} was not loaded: {cause}. It may have been cut short or altered, so have it sent again.",
        code=Code.NOT_TIED_OUT,
    )


def tie_out(load: Load, paths: Sequence[Path], names: Sequence[str]) -> tuple[str, ...]:
    """Requires each file's loaded rows to match its trailer. Returns what was matched, in names."""
    if not (trailer := load.trailer):
        return ()
    # Each figure's name, its field and the SQL that computes it.
    figures = [("row count", trailer.rows, "count(*)")] if trailer.rows else []
    types = {fold(name): kind for name, kind, *_ in load.run(f"DESCRIBE {LOADED}")}
    for name, field in trailer.sums.items():
        if fold(name) not in map(fold, names):
            raise ConfigError(f"{paths[0].name} was not loaded: trailer sums {name}, and the file has no such column")
        figures.append((f"sum of {name}", field, _exact_sum(quote(name), types[fold(name)])))
    computed = ", ".join(sql for _, _, sql in figures)
    by_file = {number: rest for number, *rest in load.run(f"SELECT {FILE_NUMBER}, {computed} FROM {LOADED} GROUP BY 1")}
    for number, path in enumerate(paths):
        stated = [_readings(load, load.trailers[path], field) for _, field, _ in figures]
        for at, (_, field, _) in enumerate(figures):
            if field != trailer.rows and stated[at] and not re.search("[.,]", load.trailers[path][field - 1]):
                stated[at] = {Decimal(f"{total:f}E-{trailer.implied_decimals}") for total in stated[at]}
        if not all(stated):
            raise missing_trailer(path)
        found = by_file.get(number, [0] * len(figures))
        wrong = [
            f"a value in the {label} is no number" if own is None else f"the {label} is not that in field {at}"
            for (label, at, _), own, readings in zip(figures, found, stated, strict=True)
            if own not in readings
        ]
        if wrong:
            raise _not_tied_out(path, f"it does not match the trailer in its last line: {'; '.join(wrong)}")
    return tuple(label[:300] for label, _, _ in figures)


def _exact_sum(column: str, kind: str) -> str:
    """SQL: the column's total with every digit, or NULL if one of its values is not a number."""
    if kind_of(kind) in (Kind.INTEGER, Kind.DECIMAL):
        return f"coalesce(sum({column}), 0)"
    text = f"nullif(trim(CAST({column} AS VARCHAR)), '')"
    plain = rf"regexp_full_match({text}, '[-+]?0*\d{{1,19}}(\.\d{{0,18}})?')"
    return f"CASE WHEN bool_and({plain}) IS NOT FALSE THEN coalesce(sum(try_cast({text} AS DECIMAL(38, 18))), 0) END"


def _readings(load: Load, line: Row, field: int) -> set[Decimal]:
    """The number in a field, counted from 1, with each decimal mark that it can have. Empty if it holds none."""
    text = line[field - 1] if field <= len(line) else ""
    for unit in sorted(load.read.units, key=len, reverse=True):
        text = text.replace(unit, "")
    if not (signed := _SIGNED.fullmatch(text.strip())) or not signed.lastgroup:
        return set()
    sign, readings = "" if signed.lastgroup == "plus" else "-", set()
    for mark in load.read.decimal or ".,":
        group = f"[{'.,'.replace(mark, '')}{GROUPING_SPACES}]"
        whole = rf"\d+|\d{{1,3}}(?:{group}\d{{2,3}})*{group}\d{{3}}"
        if number := re.fullmatch(rf"({whole})(?:[{mark}](\d*))?", signed[signed.lastgroup].strip(), re.ASCII):
            readings.add(Decimal(f"{sign}{re.sub(group, '', number[1])}.{number[2] or 0}"))
    return readings
