"""Scans pandas, Polars and Arrow data through Arrow, which shares their memory where it can."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import pyarrow as pa

from karhutla_dq.backends.source import Counts, Dataset
from karhutla_dq.errors import Code, DataError
from karhutla_dq.names import quote
from karhutla_dq.readers.load import LOADED, Load
from karhutla_dq.readers.zones import zones_in

_ROW = "karhutla row"
# Each query on Arrow data converts its whole schema, so a short frame with very many columns is quicker as a copy.
_WIDE_COLUMNS, _COPIED_BYTES = 1000, 64 * 2**20
_TEXTS = (pa.string(), pa.large_string(), pa.string_view())


def _is(data: Any, module: str, name: str) -> bool:
    """Like `isinstance`, without importing the library: whoever holds such a frame has imported it."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


def read_frame(load: Load, data: Any) -> Dataset:
    try:
        if _is(data, "pandas", "DataFrame"):
            return _read_pandas(load, data)
        if _is(data, "polars", "DataFrame") or _is(data, "polars", "LazyFrame"):
            return _read_polars(load, data.lazy())
        if isinstance(data, pa.Table | pa.RecordBatch):
            return _read_table(load, pa.table(data))
        if _is(data, "pyarrow.dataset", "Dataset") or _is(data, "pyarrow.dataset", "Scanner"):
            return read_stream(load, (data.scanner() if hasattr(data, "scanner") else data).to_reader())
        if hasattr(data, "__arrow_c_stream__"):
            return read_stream(load, pa.RecordBatchReader.from_stream(data))
    except pa.ArrowException as error:
        raise DataError(f"The {load.label} cannot be read as a table: {error}") from None
    raise DataError(
        f"A {type(data).__name__} cannot be validated. "
        "Give a path, a DuckDB connection or relation, or a pandas, Polars or Arrow frame.",
        code=Code.BAD_CONFIG,
    )


def _names(load: Load, labels: Any) -> list[str]:
    if not len(labels):
        raise DataError(f"The {load.label} has no columns", code=Code.BAD_CONFIG)
    return load.distinct_names([str(label) for label in labels])


def _scannable(column: Any) -> Any:
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


def _expose(load: Load, table: pa.Table, names: Sequence[str], *, typed: bool) -> Dataset:
    """Lets SQL read the table, which has the wanted ones of these columns."""
    if table.num_columns > _WIDE_COLUMNS and table.nbytes < _COPIED_BYTES:
        load.connection.from_arrow(table).create(LOADED)
    else:
        load.connection.from_arrow(table).create_view(LOADED)
    dataset = load.dataset(names, typed=typed)
    present = {
        field.name: len(column) - column.null_count
        for field, column in zip(table.schema, table.columns, strict=True)
        if pa.types.is_primitive(field.type) or field.type in _TEXTS  # other layouts can hold NULLs further in
    }
    return replace(dataset, zones=partial(zones_in, table.schema), counts=Counts(dataset.relation, len(table), present))


def _read_table(load: Load, table: pa.Table) -> Dataset:
    names = _names(load, table.column_names)
    load.columns = None  # none costs anything until it is read
    return _expose(load, pa.table(list(map(_scannable, table.columns)), names=names), names, typed=True)


def read_stream(load: Load, reader: pa.RecordBatchReader) -> Dataset:
    """Stores the wanted columns of a stream, which can be read only once."""
    names = _names(load, reader.schema.names)
    schema = pa.schema([field.with_name(name) for field, name in zip(reader.schema, names, strict=True)])
    batches = (batch.rename_columns(names) for batch in reader)
    load.connection.register("karhutla_stream", pa.RecordBatchReader.from_batches(schema, batches))
    types = {row[0]: row[1] for row in load.run("DESCRIBE karhutla_stream")}
    kept = [quote(name) for name in names if load.wants(name)] or [f"true AS {quote(_ROW)}"]
    load.run(f"CREATE TABLE {LOADED} AS SELECT {', '.join(kept)} FROM karhutla_stream")
    return replace(load.dataset(names, typed=True, types=types), zones=partial(zones_in, schema))


def _read_polars(load: Load, frame: Any) -> Dataset:
    polars = sys.modules["polars"]
    try:
        names = _names(load, frame.collect_schema().names())
        wanted = {position: name for position, name in enumerate(names) if load.wants(name)} or {0: names[0]}
        collected = frame.select(polars.nth(list(wanted))).collect()
    except polars.exceptions.PolarsError as error:
        raise DataError(f"The {load.label} cannot be computed: {error}") from None
    columns, typed = [], True
    for series in collected:
        if series.dtype in (polars.Object, polars.Int128, polars.UInt128):
            column, exact = _from_objects(series.to_list())
            columns.append(column)
            typed &= exact
        else:
            # The newest level shares Polars' own strings. Any other copies them.
            table = series.to_frame().to_arrow(compat_level=polars.CompatLevel.newest())
            columns.append(_scannable(table.column(0)))
    return _expose(load, pa.table(columns, names=list(wanted.values())), names, typed=typed)


def _read_pandas(load: Load, frame: Any) -> Dataset:
    names = _names(load, frame.columns)
    columns, typed = {}, True
    for position, name in enumerate(names):
        if load.wants(name):
            columns[name], exact = _from_pandas(frame.iloc[:, position])
            typed &= exact
    return _expose(load, pa.table(columns or {_ROW: pa.nulls(len(frame), pa.bool_())}), names, typed=typed)


def _from_pandas(series: Any) -> tuple[Any, bool]:
    """The column, with NaN, NaT and NA as NULL, and whether it kept its type."""
    pandas = sys.modules["pandas"]
    if isinstance(series.dtype, pandas.SparseDtype):
        series = series.sparse.to_dense()
    values = series.cat.categories if isinstance(series.dtype, pandas.CategoricalDtype) else series
    kind = pandas.api.types.infer_dtype(values, skipna=True)
    if kind == "string" or not (values.dtype == object or kind in ("period", "interval", "complex")):
        column = pa.array(series, from_pandas=True)
        if pa.types.is_dictionary(column.type) and kind != "string":
            column = column.cast(column.type.value_type)
        return _scannable(column), True
    return _from_objects([None if missing else value for value, missing in zip(series, series.isna(), strict=True)])


def _from_objects(values: list[Any]) -> tuple[Any, bool]:
    """An array of the values, and whether they kept their type. Values of several types become text."""
    kinds = {type(value) for value in values if value is not None}
    numbers = bool not in kinds and all(issubclass(kind, Real) for kind in kinds)
    if len(kinds) <= 1 or numbers:
        try:
            column = pa.array(values)
            return (column.cast(pa.string()) if pa.types.is_null(column.type) else column), True
        except (pa.ArrowException, OverflowError, TypeError):
            pass
    return pa.array([None if value is None else str(value) for value in values], pa.string()), False
