"""Copies tables out of any database that SQLAlchemy reaches."""

import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from karhutla_dq.backends.catalog import ConnectionLost, Unreachable
from karhutla_dq.backends.copies import Copy, write_parquet
from karhutla_dq.backends.remote import first_line
from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.names import did_you_mean, fold
from karhutla_dq.project.sources import Url

_BATCH_CELLS = 200_000
_BATCH_BYTES = 16_000_000
_FIRST_ROWS = 100
# Whatever the server's own settings say: a TIMESTAMP comes in the session's zone, and a SELECT can be cut short.
_MYSQL_SETTINGS = "SET time_zone = '+00:00', sql_select_limit = 18446744073709551615"
_WIDEST_NUMBERS = [pa.decimal128(38, 0), pa.decimal128(38, 18), pa.float64()]
_INTEGERS = {"TINYINT": "TINYINT", "SMALLINT": "SMALLINT", "MEDIUMINT": "INTEGER", "INTEGER": "INTEGER"}


class _ValueDoesNotFit(Exception):
    """Names the columns with a value that their type cannot hold. SQLite allows any, and MySQL has 0000-00-00."""


@contextmanager
def open_database(url: Url) -> Iterator["Database"]:
    try:
        address = sa.make_url(url.whole)
        if address.get_backend_name() == "sqlite" and "uri" not in address.query:
            # SQLite would create a file that is not there.
            path = Path(url.place[1:])
            if not path.is_file():
                raise DataError(
                    f"{url} does not exist. An absolute path takes four slashes: sqlite:////data/shop.db",
                    code=Code.UNREACHABLE,
                )
            address = address.set(database=path.resolve().as_uri()).update_query_dict({"mode": "ro", "uri": "true"})
        engine = _engine(address)
    except ImportError as error:
        step = "Install it, or name another in the URL, as in mysql+pymysql://"
        raise ConfigError(f"{url} needs the driver {error.name}, which is not installed. {step}") from None
    except sa.exc.NoSuchModuleError:
        step = "Install that database's SQLAlchemy package, or give a local file's path"
        raise ConfigError(f"{url}: SQLAlchemy knows no database called {url.scheme}. {step}") from None
    except (sa.exc.ArgumentError, ValueError, TypeError) as error:
        raise ConfigError(f"{url} cannot be used: {first_line(url, error)}") from None
    try:
        connection = engine.connect()
    except Exception as error:  # not every driver's errors are wrapped
        cause = first_line(url, getattr(error, "orig", error))
        raise Unreachable(f"{url} cannot be reached: {cause}", code=Code.UNREACHABLE) from None
    with connection, warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
        yield Database(url, connection)


def _engine(address: sa.URL) -> sa.Engine:
    if address.get_driver_name() != "mysqlconnector":
        return sa.create_engine(address, poolclass=sa.NullPool)
    # SQLAlchemy has this driver buffer each whole result, since by default it cannot close one that is half read.
    engine = sa.create_engine(address, poolclass=sa.NullPool, connect_args={"buffered": False, "consume_results": True})
    engine.dialect.supports_server_side_cursors = True
    return engine


class Database:
    def __init__(self, url: Url, connection: sa.Connection) -> None:
        self._url = url
        self._connection = connection
        if connection.dialect.name in ("mysql", "mariadb"):
            with self._driver_errors():
                connection.exec_driver_sql(_MYSQL_SETTINGS)

    @contextmanager
    def _driver_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.SQLAlchemyError as error:
            cause = first_line(self._url, getattr(error, "orig", None) or error)
            if self._connection.invalidated:
                raise ConnectionLost(self._url, cause) from None
            raise DataError(f"{self._url} cannot be read: {cause}") from None

    def table_names(self, schema: str | None = None) -> list[str]:
        with self._driver_errors():
            inspector = sa.inspect(self._connection)
            return [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]

    def copy(self, parts: tuple[str, ...], wants: Callable[[str], bool], path: Path) -> Copy:
        schema, name = ".".join(parts[:-1]) or None, parts[-1]
        names = self.table_names(schema)
        if name not in names and not (name := next((known for known in names if fold(known) == fold(name)), "")):
            raise DataError(
                f"{self._url} has no table {'.'.join(parts)!r}.{did_you_mean(parts[-1], names)}", code=Code.BAD_CONFIG
            )
        with self._driver_errors():
            declared = {each["name"]: each["type"] for each in sa.inspect(self._connection).get_columns(name, schema)}
            choices = {column: _choices(kind) for column, kind in declared.items() if wants(column)}
            values = [_selected(column, declared[column]) for column in choices] or [sa.literal_column("1")]
            select = sa.select(*values).select_from(sa.table(name, schema=schema))
            while True:
                arrow = pa.schema([(column, types[0]) for column, types in choices.items()] or [("row", pa.int64())])
                try:
                    write_parquet(pa.RecordBatchReader.from_batches(arrow, self._batches(select, arrow)), path)
                    break
                except _ValueDoesNotFit as misfit:
                    for column in misfit.args:
                        del choices[column][0]
        stored = {column: types[0] for column, types in choices.items()}
        narrow = {column: _INTEGERS.get(type(declared[column]).__name__) for column in stored}
        return Copy(
            list(declared),
            {column: kind for column, kind in narrow.items() if kind and stored[column] == pa.int64()},
            all(kind == _choices(declared[column])[0] for column, kind in stored.items() if kind == pa.string()),
        )

    def _batches(self, select: Any, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The rows in batches. Each batch is sized by the one before, since a row may hold a long document."""
        rows, most = _FIRST_ROWS, _BATCH_CELLS // max(len(schema), 4)
        with self._connection.execute(select, execution_options={"yield_per": rows}) as result:
            while part := _fetch(result, rows):
                columns = list(map(_as_type, zip(*part, strict=True), schema.types))
                if misfits := [name for name, column in zip(schema.names, columns, strict=True) if column is None]:
                    raise _ValueDoesNotFit(*misfits)
                yield (batch := pa.record_batch(columns, schema=schema))
                rows = max(min(most, 4 * rows, _BATCH_BYTES * len(batch) // max(batch.nbytes, 1)), 1)


def _selected(name: str, declared: Any) -> Any:
    """The column to select, with no type, so that SQLAlchemy neither rounds a value nor fails on one."""
    column: Any = sa.column(name)
    # MySQL writes a FLOAT with six digits, and a DOUBLE with all.
    return column.op("*")(sa.literal_column("1e0")) if isinstance(declared, mysql.FLOAT) else column


def _fetch(result: "sa.CursorResult[Any]", rows: int) -> Sequence[Any]:
    pending = getattr(result.cursor, "_result", None)
    try:
        return result.fetchmany(rows)
    except sa.exc.DBAPIError:
        # PyMySQL would go on reading from the lost connection when it is collected, and print a traceback.
        if hasattr(pending, "unbuffered_active"):
            setattr(pending, "unbuffered_active", False)  # noqa: B010
        raise


def _choices(declared: Any) -> list[pa.DataType]:
    """The types to try a column in, the declared one first. Text holds anything."""
    match declared:
        case sa.Boolean():
            types = [pa.bool_(), pa.int64()]
        case sa.Integer():
            types = [pa.int64(), pa.uint64(), _WIDEST_NUMBERS[0], pa.float64()]
        case mysql.FLOAT():
            types = [pa.float32()]
        case sa.Float():
            types = [pa.float64()]
        case sa.Numeric(precision=int(precision), scale=scale) if 0 <= (scale or 0) <= precision <= 38:
            types = [pa.decimal128(precision, scale or 0), *_WIDEST_NUMBERS[1:]]
        case sa.Numeric():
            types = [*_WIDEST_NUMBERS]
        case sa.DateTime():
            types = [pa.timestamp("us"), pa.timestamp("us", "UTC")][:: -1 if declared.timezone else 1]
        case sa.Date():
            types = [pa.date32(), pa.timestamp("us")]
        case sa.Time():
            types = [pa.time64("us")]
        case sa.String() | sa.JSON() | sa.Uuid():
            types = []
        case _:
            types = [pa.int64(), pa.float64(), pa.binary()]
    return [*types, pa.string()]


def _as_type(values: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
    """The values as an array, or None if any would change. Arrow alone would cut 1.5 to 1."""
    held = set(map(type, values)) - {type(None)}
    try:
        if kind == pa.string():
            return pa.array(values if held <= {str} else list(map(_as_text, values)), kind)
        if held == {str} and pa.types.is_temporal(kind):  # SQLite keeps dates as ISO text
            if pa.types.is_time(kind):
                return pa.array([value and time.fromisoformat(value) for value in values], kind)
            return pa.array(values, pa.string()).cast(kind)
        if held == {timedelta} and pa.types.is_time(kind):  # MySQL's TIME is a duration
            fits = all(value is None or value.days == 0 for value in values)
            return pa.array(values, pa.duration("us")).cast(pa.int64()).cast(kind) if fits else None
        if kind == pa.bool_():
            return pa.array(values).cast(kind) if held <= {bool, int} and set(values) <= {0, 1, None} else None
        if pa.types.is_decimal(kind) and held <= {int, float, Decimal}:
            return pa.array([None if value is None else Decimal(str(value)) for value in values], kind)
        if kind == pa.float64() and Decimal in held and held <= {int, float, Decimal}:
            exact = all(value is None or value != value or Decimal(repr(float(value))) == value for value in values)
            return pa.array([None if value is None else float(value) for value in values], kind) if exact else None
        if pa.types.is_timestamp(kind) and held == {datetime}:
            zoned = {value.tzinfo is not None for value in values if value is not None}
            return pa.array(values, kind) if zoned == {kind.tz is not None} else None
        return pa.array(values, kind) if held <= _PLAIN.get(kind, set()) else None
    except (pa.ArrowException, OverflowError, ValueError, TypeError):
        return None


_PLAIN: dict[pa.DataType, set[type]] = {
    **{pa.int64(): {int}, pa.uint64(): {int}, pa.float32(): {float}, pa.float64(): {int, float}},
    **{pa.date32(): {date}, pa.time64("us"): {time}, pa.binary(): {bytes, bytearray, memoryview}},
}


def _as_text(value: Any) -> str | None:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    return None if value is None else str(value)
