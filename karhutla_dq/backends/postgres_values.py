"""Mends or refuses the values that PostgreSQL's driver would hand over changed."""

import json
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from karhutla_dq.backends.source import QueryError, python_values

# The driver moves each date from PostgreSQL's epoch, the year 2000, to Arrow's. The ends of the range wrap round.
_EPOCH_DAYS = 10_957
_DAY = 86_400_000_000
_FIRST_DAY = -2_440_588  # 24 November 4714 BC, before which PostgreSQL has nothing
_INTEGERS = {pa.int32(): b"int4", pa.int64(): b"int8"}


def values_of(column: pa.ChunkedArray) -> list[Any]:
    """The values as DuckDB would give them to Python."""
    if _is_moment(kind := column.type):
        return python_values(_with_infinities(column) if _misread(column) else column)
    if pa.types.is_time(kind) and _misread(column):
        raise QueryError("it holds the time 24:00:00, which would be read as 00:00:00")
    return [_value(cell, kind) for cell in column.to_pylist()]


def exact(reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """The same rows, with NUMERIC as decimals. A column that cannot come through unchanged is refused by name."""
    for field in reader.schema:
        _require_known_type(field, field.name)

    def checked(batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if what := _misread(column):
                raise QueryError(f"column {name} holds {what}. Cast it to text, or leave those values out")
        return batch

    rows = pa.RecordBatchReader.from_batches(reader.schema, map(checked, reader))
    return _with_decimals(rows) if any(map(_is_numeric, reader.schema.types)) else rows


def _value(cell: Any, kind: pa.DataType) -> Any:
    if cell is None:
        return None
    if pa.types.is_list(kind):
        return [_value(member, kind.value_type) for member in cell]
    if _is_numeric(kind):
        return int(cell) if cell.lstrip("-").isdigit() else Decimal(cell)
    return json.loads(cell) if isinstance(kind, pa.JsonType) else cell


def _require_known_type(field: pa.Field, column: str) -> None:
    kind, native = field.type, (field.metadata or {}).get(b"POSTGRESQL:type")
    if isinstance(kind, pa.OpaqueType) and not _is_numeric(kind):
        raise QueryError(f"column {column} is of type {kind.type_name}. Cast it to text")
    if native and _INTEGERS.get(kind, native) != native:  # Money would come in cents, and an oid with a sign.
        raise QueryError(f"column {column} is of type {native.decode()}. Cast it to numeric")
    for member in map(kind.field, range(kind.num_fields)):
        if pa.types.is_nested(member.type):  # The dimensions of an array in there cannot be looked up.
            raise QueryError(f"column {column} has arrays or rows inside one another. Cast it to text, or use to_json")
        _require_known_type(member, column)


def _is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date32(kind) or pa.types.is_timestamp(kind))


def _numbers(column: Any) -> Any:
    return column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())


def _misread(column: Any) -> str | None:
    """Says what the column holds that Arrow now has as another value, if anything."""
    kind = column.type
    if pa.types.is_nested(kind):
        members = column.flatten() if pa.types.is_struct(kind) else [column.flatten()]
        return next(filter(None, map(_misread, members)), None)
    if _is_moment(kind):
        if (pc.min(_numbers(column)).as_py() or 0) < _FIRST_DAY * (_DAY if pa.types.is_timestamp(kind) else 1):
            return "infinity, or a time after the year 294246" if pa.types.is_timestamp(kind) else "infinity"
    elif pa.types.is_time(kind) and (pc.max(_numbers(column)).as_py() or 0) >= _DAY:
        return "the time 24:00:00"
    return None


def _with_infinities(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Writes infinity and -infinity as DuckDB does."""
    numbers = _numbers(column)
    largest = 2 ** (column.type.bit_width - 1) - 1
    unit = _DAY if pa.types.is_timestamp(column.type) else 1
    wrapped = _EPOCH_DAYS * unit - largest - 1
    meant = {wrapped: -largest, wrapped - 1: largest}
    listed = numbers.to_pylist()
    if any(each is not None and each < _FIRST_DAY * unit and each not in meant for each in listed):
        raise QueryError("it holds a time after the year 294246")
    return pa.chunked_array([[meant.get(each, each) for each in listed]], numbers.type).cast(column.type)


def _is_numeric(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.OpaqueType) and kind.type_name == "numeric"


def _with_decimals(reader: pa.RecordBatchReader) -> pa.RecordBatchReader:
    """Turns NUMERIC, which ADBC gives as text, into decimals. Rows wait in a file until each scale is known."""
    digits = {index: (0, 0) for index, kind in enumerate(reader.schema.types) if _is_numeric(kind)}
    spool = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the reader)
    with pa.ipc.new_stream(spool, reader.schema) as writer:
        for batch in reader:
            writer.write_batch(batch)
            for index, (whole, scale) in digits.items():
                text = batch[index].storage
                if pc.any(pc.match_substring(text, "n")).as_py():
                    raise QueryError(f"column {batch.schema.names[index]} holds NaN or infinity. Cast it to float8")
                parts = pc.extract_regex(text, r"(?P<whole>\d+)\.?(?P<scale>\d*)").flatten()
                before, after = (pc.max(pc.binary_length(part)).as_py() or 0 for part in parts)
                digits[index] = max(whole, before), max(scale, after)
    schema = reader.schema
    for index, (whole, scale) in digits.items():
        if whole + scale > 76:
            raise QueryError(f"column {schema.names[index]} has numbers of more than 76 digits. Round them")
        kind = pa.decimal128(38, scale) if whole + scale <= 38 else pa.decimal256(76, scale)
        schema = schema.set(index, pa.field(schema.names[index], kind))

    def batches() -> Iterator[pa.RecordBatch]:
        with spool:
            spool.seek(0)
            for batch in pa.ipc.open_stream(spool):
                columns = [column.storage if index in digits else column for index, column in enumerate(batch.columns)]
                yield pa.record_batch(columns, names=schema.names).cast(schema)

    return pa.RecordBatchReader.from_batches(schema, batches())
