"""Writes results to `result_table` and `log_path`. Neither may be something that the checks read."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb

from karhutla_dq.engine.koality.database import Database, MissingTable, first_line
from karhutla_dq.engine.koality.results import CheckResult, collapsed
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.formats.koality.columns import name_parts
from karhutla_dq.formats.koality.config import RESULT_COLUMNS, Config
from karhutla_dq.names import fold, quote
from karhutla_dq.readers.paths import type_by_ending
from karhutla_dq.sql.nodes import Literal

_TYPES = {"DATE": "DATE", "LOWER_THRESHOLD": "DOUBLE", "UPPER_THRESHOLD": "DOUBLE", "INSERT_TIMESTAMP": "TIMESTAMP"}


def require_safe_outputs(config: Config, database: Database) -> None:
    if name := config.outputs.result_table:
        sources = {table for entry in config.entries for table in entry.tables}
        if any(_same_name(name, source) for source in sources):
            raise ConfigError(f"result_table is {name}, which the checks read: choose another name")
        with suppress(MissingTable):
            if not set(map(fold, RESULT_COLUMNS)) <= set(map(fold, database.dataset(name).types or ())):
                raise ConfigError(f"result_table is {name}, which holds something other than results: choose another")
    if (log := config.outputs.log_path) and os.path.isfile(log):  # noqa: PTH113, since Path's raises on a long name
        attached = (Path(path).resolve() for path in database.paths.values() if path)
        ending = Path(log).suffix.lower()
        holds_data = ending in (".wal", ".yaml", ".yml") or (ending != ".txt" and type_by_ending(Path(log)))
        if holds_data or Path(log).resolve() in attached:
            raise ConfigError(f"log_path is {log}, and the log would replace that file: choose another name")


def _same_name(first: str, second: str) -> bool:
    """True if two names may mean one table: all the parts that both give are equal."""
    return all(fold(a) == fold(b) for a, b in zip(name_parts(first)[::-1], name_parts(second)[::-1], strict=False))


def write_log(path: str, results: Sequence[CheckResult]) -> None:
    if not (messages := sorted(" ".join(each.message.splitlines()) for each in collapsed(results) if each.failed)):
        return
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text("\n".join(messages) + "\n", encoding="utf-8")
    except (OSError, ValueError) as error:
        raise DataError(f"log_path {path} cannot be written: {getattr(error, 'strerror', error)}") from None


def store_results(database: Database, name: str, results: Sequence[CheckResult]) -> None:
    """Appends all the rows or none."""
    now = datetime.now(UTC).replace(tzinfo=None)
    rows = [each.columns() | {"INSERT_TIMESTAMP": now} for each in collapsed(results)]
    types = {column: _TYPES.get(column, "VARCHAR") for row in rows for column in row}
    values = ", ".join(f"({', '.join(_cell(row.get(column), kind) for column, kind in types.items())})" for row in rows)
    try:
        existing = database.dataset(name)
        relation, present = existing.relation, set(map(fold, existing.types or ()))
        # The identifier's column is named by the config, so another config may bring another.
        added = [f"{quote(column)} {kind}" for column, kind in types.items() if fold(column) not in present]
        statements = [f"ALTER TABLE {relation} ADD COLUMN {column}" for column in added]
    except MissingTable:
        relation = database.relations(name)[0]
        statements = [f"CREATE TABLE {relation} ({', '.join(f'{quote(c)} {kind}' for c, kind in types.items())})"]
    statements.append(f"INSERT INTO {relation} ({', '.join(map(quote, types))}) VALUES {values}")
    try:
        for statement in statements:
            database.connection.execute(statement)
    except duckdb.Error as error:
        cause = first_line(error)
        if "read-only" in cause:
            cause += " Attach a writable database for it, and name it there, as in results.dqm_results."
        raise DataError(f"The results were not stored in {name}: {cause}") from None


def is_kept(database: Database, name: str) -> bool:
    """False if the table is in memory, and so ends with the run."""
    ((current,),) = database.connection.execute("SELECT current_database()").fetchall()
    paths, first = {fold(key): path for key, path in database.paths.items()}, name_parts(database.relations(name)[0])
    return bool(paths.get(fold(first[0]), paths[fold(current)]) if len(first) > 1 else paths[fold(current)])


def _cell(value: object, kind: str) -> str:
    if value is None or (kind == "DOUBLE" and isinstance(value, date)):
        return "NULL"
    return Literal(str(value) if kind == "VARCHAR" else value).text
