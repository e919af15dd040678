"""PostgreSQL, through ADBC: one READ ONLY transaction, and so one snapshot, for as long as the source is open."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, ClassVar

import pyarrow as pa

from karhutla_dq.backends.catalog import LastWrite, Unreachable, View
from karhutla_dq.backends.postgres_values import exact, values_of
from karhutla_dq.backends.remote import RemoteSource, driver, duckdb_type
from karhutla_dq.backends.source import OutOfMemory, QueryError
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.sql.dialects import SHARED, Dialect, RemoteColumn, RemoteTable, as_in_duckdb
from karhutla_dq.sql.kinds import Kind, kind_of
from karhutla_dq.sql.nodes import Op, OtherTable, Sql
from karhutla_dq.sql.patterns import respell_regex

# Whatever a role's or a database's settings say. A fingerprint hashes rows as text, which most of these shape.
# lc_monetary is left alone: it says how many of the digits of `money` are decimals. With row_security off,
# a query that a policy would filter is an error.
_BEGIN = """
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'postgres';
SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';
SET LOCAL standard_conforming_strings = on; SET LOCAL client_encoding = 'UTF8'; SET LOCAL jit = off;
SET LOCAL row_security = off; SAVEPOINT karhutla
"""
_RELATIONS = """
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
"""
_COLUMNS = """
WITH RECURSIVE typed AS (
  SELECT attnum, attname, atttypid AS id, atttypmod AS size FROM pg_attribute
  WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT attnum, attname, typbasetype, typtypmod FROM typed JOIN pg_type t ON t.oid = id AND typtype = 'd'
)
SELECT attname, typname, format_type(id, size), typcategory::text
FROM typed JOIN pg_type t ON t.oid = id AND typtype <> 'd' ORDER BY attnum
"""
# TRUNCATE, DROP and some ALTERs ignore snapshots: to one that was taken before them, the table is empty.
_REWRITTEN = """
SELECT 1 FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation'
  AND (c.oid IS NULL OR c.relkind IN ('r', 'm') AND c.relfilenode NOT IN (0, pg_relation_filenode(c.oid)))
"""
# Nor does a snapshot hold which tables a name stands for: a partition can be attached, or a schema renamed. But each
# table that a query reads stays locked.
_UNNAMED = """
WITH RECURSIVE named AS (
  SELECT unnest(ARRAY[{}]::oid[]) AS id UNION SELECT inhrelid FROM pg_inherits JOIN named ON inhparent = id
)
SELECT l.relation::regclass::text FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND l.relation >= 16384 AND l.relation NOT IN (SELECT id FROM named)
  AND coalesce(c.relkind IN ('r', 'm', 'f', 'v'), pg_get_indexdef(l.relation) IS NULL)
"""
_DENIED = """
SELECT proname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
WHERE lower(proname) IN ({}) AND proname NOT IN ('random', 'clock_timestamp', 'gen_random_uuid', 'system', 'bernoulli')
  AND (provolatile = 'v' OR proname ~ '_to_xml'
    OR {} AND provolatile = 's' AND pronamespace <> 'pg_catalog'::regnamespace AND lanname NOT IN ('c', 'internal'))
"""
_TYPES = {
    **{"int2": "SMALLINT", "int4": "INTEGER", "int8": "BIGINT", "float4": "FLOAT", "float8": "DOUBLE"},
    **{"bool": "BOOLEAN", "date": "DATE", "time": "TIME", "timestamp": "TIMESTAMP"},
    **{"timestamptz": "TIMESTAMP WITH TIME ZONE", "timetz": "TIME WITH TIME ZONE", "interval": "INTERVAL"},
    **{"bytea": "BLOB", "uuid": "UUID", "json": "JSON", "jsonb": "JSON", "text": "VARCHAR", "varchar": "VARCHAR"},
    **{"numeric": "DECIMAL(38,18)"},  # the work is done in PostgreSQL, with every digit
}
# A row's xmin is the transaction that wrote it, and VACUUM FULL keeps it. An empty table has only its files.
_LAST_WRITE = """
SELECT concat(count(*), ' ', coalesce(sum(xmin::text::int8)::text, (
  SELECT string_agg(relfilenode::text, ' ' ORDER BY oid) FROM pg_class
  WHERE oid = {0} OR oid IN (SELECT relid FROM pg_partition_tree({0}))
))), min(age(xmin)) FILTER (WHERE age(xmin) >= 0) FROM {1}
"""
# By SQLSTATE: a conflict with recovery or a deadlock, a lock's time-out, a cancellation, a full disk, a failed read.
_CANCELLED = ("40", "55P03", "57", "53100", "53400", "58")
_OUT_OF_MEMORY = "53200"
_PREAMBLE = re.compile(r"^(?:[A-Z_]+: |\[libpq\] |(?:Failed|Execution|could not begin)[^:]*: |\s+)*")


class PostgresDialect(Dialect):
    name = "PostgreSQL"
    local_time = "timezone({}, {})"
    inline = "NOT MATERIALIZED "
    types: ClassVar = {
        **{"DOUBLE": "double precision", "INTEGER": "integer", "HUGEINT": "numeric", "DECIMAL(38,0)": "numeric"},
        **{"VARCHAR": "text", "DATE": "date", "TIMESTAMP": "timestamp", "TIMESTAMPTZ": "timestamptz"},
    }

    @staticmethod
    def text(value: str) -> str:
        if "\0" in value:
            raise QueryError("PostgreSQL's text cannot hold a NUL character")
        return "'" + value.replace("'", "''") + "'"

    def matches(self, value: str, regex: str) -> str:
        pattern = respell_regex(regex, r"\U{:08X}".format, "$")
        return f"({value} ~ {self.text(pattern)})"

    def _sum(self, value: Sql) -> str:
        # Reals would be added up as reals.
        return f"sum({self.double(value) if self.type_of(value) == 'FLOAT' else self.spell(value)})"

    def _extreme(self, value: Sql, function: str, of_booleans: str) -> str:
        return f"{of_booleans if self.type_of(value) == 'BOOLEAN' else function}({self.spell(value)})"

    def _found_in(self, key: Sql, keys: Sql) -> str:
        """Spells a foreign key with EXISTS, which can use an index. IN may read the other table anew for each row."""
        labels = ", ".join(f"karhutla_key_{index}" for index in range(len(key.parts)))
        parent = f"({self.spell(keys)}) AS karhutla_keys ({labels})"
        return f"(EXISTS (SELECT 1 FROM {parent} WHERE ({labels}) = ({self.spell(key)})))"

    spellings: ClassVar = {
        **SHARED,
        **as_in_duckdb(Op.NUMBERED),
        Op.IN_OTHER_TABLE: _found_in,
        Op.NAN_AS_NULL: "nullif({}, 'NaN')",
        Op.MIN: lambda dialect, value: dialect._extreme(value, "min", "bool_and"),
        Op.MAX: lambda dialect, value: dialect._extreme(value, "max", "bool_or"),
        Op.SUM: _sum,
        Op.QUANTILES: "percentile_disc(ARRAY[{1}]) WITHIN GROUP (ORDER BY {0})",
        # Nearly every key is a group. Its workers share a sort, where one alone would fill a hash table and spill it.
        Op.REPEATED_KEYS: "SELECT {0}, count(*) AS n FROM ({1} ORDER BY {0}) AS keyed GROUP BY {0} HAVING count(*) > 1",
        Op.ROWS_AS_STRUCTS: "SELECT to_json(found.*) FROM {} AS found",
    }


class PostgresSource(RemoteSource):
    dialect = PostgresDialect

    def _connect(self) -> None:
        dbapi = driver("adbc_driver_postgresql.dbapi", "postgres", self.url)
        wait = "" if "connect_timeout=" in self.url.options else "&?"[not self.url.options] + "connect_timeout=30"
        self._connection = dbapi.connect(self.url.whole + wait, autocommit=True)
        self._cursor = self._connection.cursor()
        self._ids: dict[RemoteTable, int] = {}
        self._command(_BEGIN)
        facts = "current_setting('server_encoding'), current_database(), scale(0::money::numeric)"
        ((encoding, self._database, self._money_scale),) = self.fetch(f"SELECT {facts}")
        if encoding != "UTF8":
            self.close()
            raise ConfigError(
                f"{self.url} is encoded in {encoding}, where text has other lengths and another order than in UTF8."
                " Start the URL with postgresql+psycopg:// to validate a copy of its columns instead."
            )

    def spell(self, select: Sql) -> str:
        if select.holds(OtherTable):  # No index serves text keys in our collation, so they must fit in a hash table.
            with self._driver_errors():
                self._command("SET LOCAL hash_mem_multiplier = 256")
        return super().spell(select)

    def _command(self, commands: str) -> None:
        self._renew()
        for command in commands.split(";"):
            self._cursor.adbc_statement.set_sql_query(command)
            self._cursor.adbc_statement.execute_update()

    def _renew(self) -> None:
        """Ends a result that was not read to its end."""
        self._cursor.close()
        self._cursor = self._connection.cursor()

    def _run(self, sql: str) -> pa.RecordBatchReader:
        self._renew()
        self._cursor.execute(sql)
        # Arrow's own reader, which `fetch_record_batch` gives, drops an error's SQLSTATE.
        reader = self._cursor._results.reader
        return pa.RecordBatchReader.from_batches(reader.schema, reader)

    def _recover(self) -> None:
        try:
            self._command("ROLLBACK TO karhutla")
        except Exception:  # A cancellation that was meant for the query can hit this too.
            self._command("ROLLBACK TO karhutla")

    def _was_cancelled(self, error: Exception) -> bool:
        return _state_of(error).startswith(_CANCELLED)

    def _failure(self, error: Exception) -> Exception:
        return OutOfMemory(self._cause(error)) if _state_of(error) == _OUT_OF_MEMORY else super()._failure(error)

    def _cause(self, error: Exception) -> str:
        return _PREAMBLE.sub("", super()._cause(error))

    def _values(self, column: pa.ChunkedArray) -> list[Any]:
        return values_of(column)

    def stream(self, sql: str) -> pa.RecordBatchReader:
        with self._driver_errors():
            self._renew()
            self._require_flat_arrays(sql, self._cursor.adbc_execute_schema(str(sql)))
        return exact(super().stream(sql))

    def _require_flat_arrays(self, sql: str, schema: pa.Schema) -> None:
        """The driver joins the dimensions of an array into one, and leaves no sign of it."""
        if arrays := [index for index, kind in enumerate(schema.types) if pa.types.is_list(kind)]:
            labels = ", ".join(f"c{index}" for index in range(len(schema)))
            depths = ", ".join(f"max(array_ndims(c{index}))" for index in arrays)
            (found,) = self.fetch(f"SELECT {depths} FROM ({sql}\n) AS found ({labels})")
            for name in (schema.names[index] for index, depth in zip(arrays, found, strict=True) if (depth or 1) > 1):
                raise QueryError(f"column {name} holds arrays of several dimensions. Cast it to text, or use to_json")

    def _find(self, parts: tuple[str, ...]) -> RemoteTable | None:
        if len(parts) > 2 and (len(parts) > 3 or fold(parts[0]) != fold(self._database)):
            return None
        *schema, name = (f"lower({self.dialect.text(part)})" for part in parts[-2:])
        place = f"lower(nspname) = {schema[0]}" if schema else "pg_table_is_visible(c.oid)"
        found = self.fetch(
            f"SELECT nspname, relname, c.oid::int8, relkind = 'f' {_RELATIONS} AND lower(relname) = {name} AND {place}"
        )
        exact = [row for row in found if self.catalog is None and row[2 - len(parts[-2:]) : 2] == parts[-2:]]
        if len(found := exact or found) > 1:
            raise DataError(f"{self.url} has several tables named {'.'.join(parts)} but for their case")
        if not found:
            return None
        *names, identifier, is_foreign = found[0]
        # From here on, a lock keeps the table from being rewritten.
        self.fetch(f"SELECT 1 FROM {'.'.join(map(quote, names))} LIMIT 0")
        if self.fetch(_REWRITTEN):
            if self._ids:
                raise Unreachable(f"{'.'.join(names)} was replaced while {self.url} was being read. Try again")
            with self._driver_errors():
                self._command(f"ROLLBACK; {_BEGIN}")
            return self._find(parts)
        with self._driver_errors():
            self._command("SAVEPOINT karhutla")
        columns = {row[0]: _column(self._money_scale, *row) for row in self.fetch(_COLUMNS.format(identifier))}
        table = RemoteTable(tuple(names), columns, is_foreign)
        self._ids[table] = identifier
        return table

    def unnamed_tables(self) -> list[str]:
        return [name for (name,) in self.fetch(_UNNAMED.format(", ".join(map(str, self._ids.values()))))]

    def table_names(self) -> list[str]:
        return [name for (name,) in self.fetch(f"SELECT nspname || '.' || relname {_RELATIONS} ORDER BY 1 LIMIT 5000")]

    def view(self, table: RemoteTable) -> View | None:
        # With no search path, PostgreSQL writes every name in full.
        with self._driver_errors():
            self._command("SET LOCAL search_path = ''")
            found = self.fetch(
                f"SELECT pg_get_viewdef(oid) FROM pg_class WHERE oid = {self._ids[table]} AND relkind = 'v'"
            )
            self._recover()
        return View(found[0][0], ("pg_catalog",)) if found else None

    def _fingerprint_sql(self, table: RemoteTable) -> str:
        digest = "encode(substr(sha256(convert_to(ROW(t.*)::text, 'UTF8')), 1, 8), 'hex')"
        return f"SELECT count(*), sum(('x' || {digest})::bit(64)::int8) FROM {table.sql} AS t"

    def last_write(self, name: TableName) -> LastWrite:
        if (table := self.require(name.parts)).is_foreign or self.view(table):
            return super().last_write(name)
        return LastWrite(*self.fetch(_LAST_WRITE.format(self._ids[table], table.sql))[0])

    def _denied(self, functions: Collection[str]) -> Collection[str]:
        names = ", ".join(map(self.dialect.text, functions))
        return [name for (name,) in self.fetch(_DENIED.format(names, self.catalog is not None))]

    def interrupt(self) -> None:
        with suppress(Exception):  # it may have just ended
            self._connection.adbc_cancel()

    def close(self) -> None:
        self._cursor.close()
        self._connection.close()


def _state_of(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""


def _column(money_scale: int, name: str, base: str, native: str, category: str) -> RemoteColumn:
    """Describes a column. A type that DuckDB lacks, such as an enum, citext or inet, is judged as its text."""
    value, types = quote(name), _TYPES | {"money": f"DECIMAL(19,{money_scale})"}
    if category == "A":
        return RemoteColumn(f"{types.get(base[1:], 'VARCHAR')}[]", native, value)
    known = duckdb_type(native if base == "numeric" else base, types) or "VARCHAR"
    if kind_of(known) is Kind.TEXT:
        value = f'CAST({value} AS text) COLLATE "C"'
    elif kind_of(known) is Kind.DECIMAL:
        value = f"nullif(CAST({value} AS numeric), 'NaN')"
    return RemoteColumn(known, native, value)
