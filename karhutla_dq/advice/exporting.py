"""Writes what makes rules fail: each row that breaks a row-level rule, once, and then the other rules' listings."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.advice.explaining import has_rows
from karhutla_dq.advice.listings import listings_of
from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.engine.plan import Planner
from karhutla_dq.engine.run import drive, table_of
from karhutla_dq.errors import DataError
from karhutla_dq.names import fold
from karhutla_dq.readers.export import as_json, write_csv
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.quarantine import FAILED_RULES
from karhutla_dq.rules.results import Validation
from karhutla_dq.rules.rows import CountingCheck
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Literal, Name, Sql, joined

_ROW = Sql('"karhutla row number"')


def export_failing_rows(found: Sequence[tuple[Dataset, Validation]], path: Path) -> int:
    """Writes a Parquet or CSV file, whole or not at all, and returns its number of rows.

    The datasets must all be one table, or readings of one file.
    """

    def count(batch: pa.RecordBatch) -> pa.RecordBatch:
        sizes.append(len(batch))
        return batch

    sizes: list[int] = []
    partial, spools = path.with_name(f".{path.name}.partial"), ExitStack()
    try:
        rows = _all_rows(found, spools)
        counted = pa.RecordBatchReader.from_batches(rows.schema, map(count, rows))
        if path.suffix.lower() == ".csv":
            with partial.open("w", encoding="utf-8", newline="") as file:
                write_csv(counted, file)
        else:
            with pq.ParquetWriter(partial, rows.schema) as writer:
                for batch in counted:
                    writer.write_batch(batch)
        partial.replace(path)
    except (OSError, QueryError, pa.ArrowException) as error:
        raise DataError(f"{path} was not written: {error}") from None
    except RuleError as error:
        raise DataError(f"{path} was not written: {error.message}") from None
    finally:
        spools.close()
        partial.unlink(missing_ok=True)
    return sum(sizes)


def _all_rows(found: Sequence[tuple[Dataset, Validation]], spools: ExitStack) -> pa.RecordBatchReader:
    results = [(dataset, result) for dataset, validation in found for result in validation.results]
    parts = []
    for dataset, result in results:
        for listing in listings_of(dataset, result):
            with listing.rows() as rows:
                parts.append(_spooled(rows, result.rule.name, spools))
    if not parts or any(has_rows(result) for _, result in results):
        source = found[0][0].source
        parts.insert(0, source.stream(source.spell(_failing_rows(found))))
    return parts[0] if len(parts) == 1 else _stacked(parts)


def _spooled(rows: pa.RecordBatchReader, rule: str, spools: ExitStack) -> pa.RecordBatchReader:
    """The rows with the rule's name added. They wait in a file, since a connection streams one result at a time."""
    names: dict[str, str] = {FAILED_RULES: FAILED_RULES}
    for name in rows.schema.names:
        while fold(name) in names:
            name += "_"
        names[fold(name)] = name
    own = [field.with_name(name) for field, name in zip(rows.schema, list(names.values())[1:], strict=True)]
    schema = pa.schema([*own, (FAILED_RULES, pa.string())])
    file = spools.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with pa.ipc.new_stream(file, schema) as writer:
        for batch in rows:
            writer.write_batch(
                pa.record_batch([*batch.columns, pa.repeat(rule, len(batch))], schema.names).cast(schema)
            )
    file.seek(0)
    return pa.ipc.open_stream(file)


def _stacked(parts: Sequence[pa.RecordBatchReader]) -> pa.RecordBatchReader:
    """One part below another, with the columns of all. A column that has several types becomes text."""
    types: dict[str, set[pa.DataType]] = defaultdict(set)
    for field in (field for part in parts for field in part.schema):
        types[field.name].add(field.type)
    names = sorted(types, key=FAILED_RULES.__eq__)
    schema = pa.schema({name: _common(types[name]) for name in names})

    def column(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        if field.name not in batch.schema.names:
            return pa.nulls(len(batch), field.type)
        if pa.types.is_nested(batch[field.name].type) and field.type == pa.string():
            return pa.array([None if each is None else as_json(each) for each in batch[field.name].to_pylist()], "str")
        return batch[field.name].cast(field.type)

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in (batch for part in parts for batch in part):
            yield pa.record_batch([column(batch, field) for field in schema], schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _common(types: set[pa.DataType]) -> pa.DataType:
    if len(types) > 1 and all(map(pa.types.is_decimal, types)):
        return pa.decimal128(38, max(each.scale for each in types))
    return next(iter(types)) if len(types) == 1 else pa.string()


def _failing_rows(found: Sequence[tuple[Dataset, Validation]]) -> Sql:
    first, marked = found[0][0], []
    for number, (dataset, validation) in enumerate(found):
        marks = _marks(dataset, validation)
        if dataset is not first and isinstance(first.source, DuckDBSource):
            # Another reading lies in another database, and has the same rows in the same order.
            name = f"karhutla_marks_{number}"
            first.source.connection.register(name, dataset.source.stream(marks.text).read_all())
            marks = Sql("SELECT * FROM {}", Name(name))
        marked.append(marks)
    template = "SELECT {0}, string_agg(DISTINCT rule, ', ' ORDER BY rule) AS {1} FROM ({2}) GROUP BY {0}"
    broken = Sql(template, _ROW, Name(FAILED_RULES), joined(" UNION ALL ", marked))
    table = _numbered(first)
    own = joined(", ", (Sql("stored.{}", Name(name)) for name in table.types if fold(name) != FAILED_RULES))
    template = "SELECT {0}, broken.{1} FROM {2} AS stored JOIN ({3}) AS broken USING ({4}) ORDER BY {4}"
    return Sql(template, own, Name(FAILED_RULES), table.relation, broken, _ROW)


def _marks(dataset: Dataset, validation: Validation) -> Sql:
    """A row's number and a rule's name, for each row and each rule that it breaks."""
    table = _numbered(dataset)
    steps = {
        result.rule.name: check.row_by_row().failing(check.select(table), _ROW)
        for result in validation.results
        if has_rows(result) and isinstance(check := result.rule.check, CountingCheck)
    }
    marked = [Sql("SELECT CAST(NULL AS BIGINT) AS {}, '' AS rule WHERE false", _ROW)]
    for name, select in drive(steps, Planner(dataset.source, table_of(dataset).relation).measure).items():
        if isinstance(select, RuleError):
            raise DataError(f"The rows that break {name} cannot be listed: {select.message}")
        marked.append(Sql("SELECT {}, {} FROM ({})", _ROW, Literal(name), select))
    return joined(" UNION ALL ", marked)


def _numbered(dataset: Dataset) -> Table:
    plain = table_of(dataset)
    numbered = Sql("(SELECT *, row_number() OVER () AS {} FROM {})", _ROW, plain.relation)
    return Table(numbered, plain.types, inferred=plain.inferred)
