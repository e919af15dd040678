"""Writes each row that breaks a row-level rule, once, with the names of the rules that it breaks."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.advice.explaining import has_rows
from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset, QueryError
from karhutla_dq.engine.plan import Planner
from karhutla_dq.engine.run import drive, table_of
from karhutla_dq.errors import DataError
from karhutla_dq.names import fold
from karhutla_dq.readers.export import write_csv
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.quarantine import FAILED_RULES
from karhutla_dq.rules.results import Validation
from karhutla_dq.rules.rows import RowCheck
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
    partial, source = path.with_name(f".{path.name}.partial"), found[0][0].source
    try:
        rows = source.stream(source.spell(_failing_rows(found)))
        counted = pa.RecordBatchReader.from_batches(rows.schema, map(count, rows))
        if path.suffix.lower() == ".csv":
            with partial.open("w", encoding="utf-8", newline="") as file:
                write_csv(counted, file)
        else:
            with pq.ParquetWriter(partial, rows.schema) as writer:
                for batch in counted:
                    writer.write_batch(batch)
        partial.replace(path)
    except (OSError, QueryError) as error:
        raise DataError(f"{path} was not written: {error}") from None
    finally:
        partial.unlink(missing_ok=True)
    return sum(sizes)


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
        result.rule.name: check.failing(check.select(table), _ROW)
        for result in validation.results
        if has_rows(result) and isinstance(check := result.rule.check, RowCheck)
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
