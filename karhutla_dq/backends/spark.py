"""Spark, through Spark Connect, in a session of our own. It has no transactions: each query sees the files anew."""

import json
import re
import threading
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from importlib import import_module
from itertools import chain
from typing import ClassVar

import pyarrow as pa

from karhutla_dq.backends.catalog import LastWrite, View
from karhutla_dq.backends.remote import RemoteSource, driver, duckdb_type
from karhutla_dq.backends.source import QueryError
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.sql.dialects import SHARED, Dialect, RemoteColumn, RemoteTable, as_in_duckdb
from karhutla_dq.sql.kinds import Kind, kind_of
from karhutla_dq.sql.nodes import Op, Sql
from karhutla_dq.sql.patterns import respell_regex

# Whatever the cluster's own settings say. Most of these turn a silently different answer into an error.
_SETTINGS = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.ansi.doubleQuotedIdentifiers": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.codegen.hugeMethodLimit": "8000",  # the JVM would interpret a longer method, such as a wide suite's
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.legacy.decimal.retainFractionDigitsOnTruncate": "true",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.runSQLOnFiles": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.variable.substitute": "false",
}
_TYPES = {
    **{"tinyint": "TINYINT", "smallint": "SMALLINT", "int": "INTEGER", "bigint": "BIGINT"},
    **{"float": "FLOAT", "double": "DOUBLE", "boolean": "BOOLEAN", "binary": "BLOB", "interval": "INTERVAL"},
    **{"date": "DATE", "time": "TIME", "timestamp_ntz": "TIMESTAMP", "timestamp": "TIMESTAMP WITH TIME ZONE"},
    **{"string": "VARCHAR", "varchar": "VARCHAR", "char": "VARCHAR", "void": "VARCHAR"},
    **{"array": "LIST", "struct": "STRUCT", "map": "MAP", "variant": "VARIANT"},
}
_NESTED = ("LIST", "STRUCT", "MAP", "VARIANT")
_TO_THE_MICROSECOND = "'timestampFormat', '{0}', 'timestampNTZFormat', '{0}'".format("yyyy-MM-dd HH:mm:ss.SSSSSS")
_REACHES_OUTSIDE = frozenset({"reflect", "try_reflect", "java_method", "identifier", "read_files"})


class SparkDialect(Dialect):
    name = "Spark"
    local_time = "convert_timezone('UTC', {}, CAST({} AS TIMESTAMP_NTZ))"
    types: ClassVar = {
        **{"DOUBLE": "DOUBLE", "INTEGER": "INT", "HUGEINT": "DECIMAL(38,0)", "DECIMAL(38,0)": "DECIMAL(38,0)"},
        **{"VARCHAR": "STRING", "DATE": "DATE", "TIMESTAMP": "TIMESTAMP_NTZ", "TIMESTAMPTZ": "TIMESTAMP_LTZ"},
    }

    @staticmethod
    def text(value: str) -> str:
        return "'" + re.sub(r"[\\'$\0]", lambda found: f"\\u{ord(found[0]):04x}", value) + "'"

    def matches(self, value: str, regex: str) -> str:
        # Java's `$` also matches before a last line break.
        pattern = respell_regex(regex, r"\x{{{:X}}}".format, r"\z")
        return f"({value} RLIKE {self.text(pattern)})"

    def cast(self, operand: Sql, target: str) -> str:
        cast = super().cast(operand, target)
        return f"({cast} || '+00')" if (kind_of(self.type_of(operand)), target) == (Kind.INSTANT, "VARCHAR") else cast

    def _sum(self, value: Sql) -> str:
        """Sums BIGINTs as decimals, since Spark's own sum would overflow at 64 bits."""
        return f"sum({self.cast(value, 'HUGEINT') if self.type_of(value) == 'BIGINT' else self.spell(value)})"

    def _ranked(self, value: Sql, shares: Sql) -> str:
        """Exact quantiles. Spark's own pass through doubles, and hold every distinct value in one task's memory."""
        counted = f"SELECT v, count(*) AS n FROM (SELECT {self.spell(value)} AS v FROM {self.scanned()}) GROUP BY v"
        running = f"SELECT v, sum(n) OVER (ORDER BY v) / sum(n) OVER () AS share FROM ({counted}) WHERE v IS NOT NULL"
        picks = ", ".join(f"min(CASE WHEN share > {self.spell(share)} THEN v END)" for share in shares.parts)
        return f"first((SELECT array({picks}) FROM ({running})))"

    spellings: ClassVar = {
        **SHARED,
        **as_in_duckdb(Op.IN_OTHER_TABLE, Op.MIN, Op.MAX),
        Op.NAN_AS_NULL: "nanvl({}, CAST(NULL AS FLOAT))",
        Op.SUM: _sum,
        Op.QUANTILES: _ranked,
        Op.NUMBERED: "SELECT *, monotonically_increasing_id() AS {} FROM {} WHERE {}",
        # Nearly every key is a group, so counting them before the shuffle too would spare it nothing.
        Op.REPEATED_KEYS: (
            "SELECT {0}, count(*) AS n FROM ({1} DISTRIBUTE BY {0}) AS keyed GROUP BY {0} HAVING count(*) > 1"
        ),
        Op.ROWS_AS_STRUCTS: "SELECT struct(found.*) FROM {} AS found",
    }


class SparkSource(RemoteSource):
    dialect = SparkDialect

    def _connect(self) -> None:
        if self.url.user or self.url.password:
            raise ConfigError(f"{self.url}: Spark takes no password. Write sc://host:port/;token=${{TOKEN}}")
        self._homes: set[tuple[str, ...]] = set()  # where the views that were met look for functions
        # Its warnings are of pandas, which is not used here, and of an old setting that must still be off.
        with warnings.catch_warnings(action="ignore"):
            self._session = driver("pyspark.sql.connect.session", "spark", self.url).SparkSession(self.url.whole)
            # By default a dead server is called for ten minutes.
            retries = import_module("pyspark.sql.connect.client.retries").DefaultPolicy(max_retries=3)
            self._session.client.set_retry_policies([retries])
            try:
                for name, value in _SETTINGS.items():
                    self._session.conf.set(name, value)
            except Exception:
                self._session.client.close()
                raise
        # PySpark logs each failed query's message, which can quote a row, and warns before it raises.
        self._log = import_module("pyspark.logger").PySparkLogger.getLogger("SQLQueryContextLogger")
        self._log.addFilter(self._unlogged)
        warnings.filterwarnings("ignore", r"\[RETRIES_EXCEEDED")

    def _unlogged(self, _: object) -> bool:
        return False

    def _run(self, sql: str) -> pa.RecordBatchReader:
        """`session.sql` would have the query analysed twice, and DataFrames cannot stream Arrow."""
        client = self._session.client
        plan = import_module("pyspark.sql.connect.plan").SQL(sql).to_proto(client)
        tables = (part for part in client.to_table_as_iterator(plan, {}) if isinstance(part, pa.Table))
        first = next(tables)  # an empty result has one too
        batches = (batch for table in chain([first], tables) for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(first.schema, batches)

    def _recover(self) -> None:
        # A server that has restarted answers too, in a new session with none of our settings.
        if self._session.conf.get("spark.sql.variable.substitute") != "false":
            raise ConnectionError

    def _was_cancelled(self, error: Exception) -> bool:
        return re.match(r"(?:\(\S+\) )?\[(?:OPERATION_CANCELED|SPARK_JOB_CANCELLED)\]", str(error)) is not None

    def _cause(self, error: Exception) -> str:
        status = re.search(r'details = "(.*)"', str(error))
        return super()._cause(Exception(status[1]) if status else error)

    def _find(self, parts: tuple[str, ...]) -> RemoteTable | None:
        try:
            with self._driver_errors():
                fields = self._session.table(_backquoted(parts)).schema.fields
        except QueryError as error:
            if "TABLE_OR_VIEW_NOT_FOUND" in str(error):
                return None
            raise
        return RemoteTable(parts, {field.name: _column(field.name, field.dataType.simpleString()) for field in fields})

    def table_names(self) -> list[str]:
        with suppress(QueryError):
            return [f"{schema}.{name}" for schema, name, _ in self.fetch("SHOW TABLES")]
        return []

    def view(self, table: RemoteTable) -> View | None:
        with self._driver_errors():
            if self._session.catalog.getTable(_backquoted(table.parts)).tableType != "VIEW":
                return None
        about = json.loads(self.fetch(f"DESCRIBE EXTENDED {table.sql} AS JSON")[0][0])
        self._homes.add(home := tuple(about["view_catalog_and_namespace"].split(".")))
        return View(about["view_text"], home)

    def _fingerprint_sql(self, table: RemoteTable) -> str:
        # Spark's hashes pass over NULLs, inside arrays too, and refuse maps.
        as_json = f"to_json(array({{}}), map('ignoreNullFields', 'false', {_TO_THE_MICROSECOND}))"
        values = [
            f"isnull({quote(name)}), {as_json.format(column.value) if column.type in _NESTED else column.value}"
            for name, column in table.columns.items()
        ]
        return f"SELECT count(*), sum(CAST(xxhash64({', '.join(values)}) AS DECIMAL(38,0))) FROM {table.sql}"

    def last_write(self, name: TableName) -> LastWrite:
        """Spark gives the files of each write new names. A table that it does not read from files has none."""
        with self._driver_errors():
            files = self._session.table(_backquoted(self.require(name.parts).parts)).inputFiles()
        return LastWrite(digest_of([self.version(name).snapshot_id, sorted(files)]))

    def _denied(self, functions: Collection[str]) -> Collection[str]:
        denied = set(_REACHES_OUTSIDE)
        if self.catalog:  # A function that is defined in SQL can hold a subquery.
            denied |= {name[1:] for name in functions if name.startswith(".")}
            for place in ("", *(f" IN {_backquoted(home)}" for home in self._homes)):
                denied |= {fold(name.rpartition(".")[2]) for (name,) in self.fetch(f"SHOW USER FUNCTIONS{place}")}
        return denied.intersection(functions)

    def canceller(self) -> Callable[[], object]:
        self._session.addTag(tag := f"karhutla-{threading.get_ident()}")  # It marks this thread's queries only.
        return lambda: self._session.interruptTag(tag)

    def interrupt(self) -> None:
        with suppress(Exception):  # it may have just ended
            self._session.interruptAll()

    def close(self) -> None:
        with suppress(Exception):  # the server may be gone
            self._session.client.release_session()
        self._session.client.close()
        self._log.removeFilter(self._unlogged)


def _backquoted(parts: tuple[str, ...]) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def _column(name: str, native: str) -> RemoteColumn:
    known, value = duckdb_type(native, _TYPES) or native.upper(), quote(name)
    if known == "VARCHAR" and native != "string":
        value = f"CAST({value} AS STRING)"  # with no collation and no padding of what it is compared with
    elif kind_of(known) is Kind.FLOAT:
        value = f"({value} + CAST(0 AS {known}))"  # a long IN list and a window tell -0.0 from 0.0
    return RemoteColumn(known, native, value)
