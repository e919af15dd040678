"""The types that `types` in config/tables.yaml may name."""

import re
from typing import Annotated

from pydantic import AfterValidator

from karhutla_dq.names import did_you_mean
from karhutla_dq.sql.kinds import MAX_DIGITS

# Each type as DuckDB writes it, and its other names.
_TYPES = {
    "VARCHAR": ("TEXT", "STRING"),
    "BOOLEAN": ("BOOL",),
    "TINYINT": (),
    "SMALLINT": (),
    "INTEGER": ("INT",),
    "BIGINT": (),
    "HUGEINT": (),
    "FLOAT": ("REAL",),
    "DOUBLE": ("DOUBLE PRECISION",),
    "DATE": (),
    "TIME": (),
    "TIMESTAMP": ("DATETIME",),
    "TIMESTAMP WITH TIME ZONE": ("TIMESTAMPTZ",),
    "UUID": (),
}
_BY_NAME = {name: kind for kind, others in _TYPES.items() for name in (kind, *others)}


def _as_duckdb_writes_it(written: str) -> str:
    name = " ".join(written.upper().split())
    if name in _BY_NAME:
        return _BY_NAME[name]
    if not name.startswith(("DECIMAL", "NUMERIC")):
        hint = did_you_mean(name, _BY_NAME) or f" Choose from DECIMAL(20,2), {', '.join(_TYPES)}."
        raise ValueError(f"{written!r} is not a type that a load can give.{hint}")
    sized = re.fullmatch(r"(?:DECIMAL|NUMERIC)\(([0-9]{1,2})(?:,([0-9]{1,2}))?\)", name.replace(" ", ""))
    digits, scale = (int(sized[1]), int(sized[2] or 0)) if sized else (0, 0)
    if not max(scale, 1) <= digits <= MAX_DIGITS:
        raise ValueError(f'give a decimal up to {MAX_DIGITS} digits and its decimals, in quotes, as in "DECIMAL(20,2)"')
    return f"DECIMAL({digits},{scale})"


ColumnType = Annotated[str, AfterValidator(_as_duckdb_writes_it)]
