"""A private database that holds a report's kept tables under their own names, with a clock that can be set."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import duckdb

from karhutla_dq.names import DEFAULT_CATALOG, TableName, quote
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.reperformance import ReperformedStep, StepKind
from karhutla_dq.readers.scratch import literal, open_database
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.reperformance.lake_versions import read_again
from karhutla_dq.warehouse.reperformance.pieces import restore_table
from karhutla_dq.warehouse.reperformance.record import KeptInputs

# DuckDB looks for a function among the temporary macros first, and turns CURRENT_DATE and its kin into these calls.
_CLOCK = {
    "TIMESTAMPTZ": ("now", "get_current_timestamp", "transaction_timestamp"),
    "TIMESTAMP": ("current_localtimestamp",),
    "DATE": ("current_date", "today"),
    "TIME": ("current_localtime",),
    "TIMETZ": ("get_current_time",),
}


class KeptDatabase(Transaction):
    """It has no catalogs of the warehouse and no caller, and serves the code that only runs SQL on a transaction."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, record: KeptInputs, lake_steps: dict[TableName, ReperformedStep]
    ) -> None:
        self.cursor = connection
        self.tables = {each.table: each for each in record.tables}
        self.lake_steps = list(lake_steps.values())
        self._gone = {table for table, step in lake_steps.items() if step.outcome != "agrees"}
        self._interrupted = False

    def lacking(self, kind: StepKind, name: str, reads: Iterable[TableName]) -> list[ReperformedStep]:
        """A step that was not performed, if it needs a lake table whose version could not be read. Otherwise none."""
        gone = sorted(self._gone.intersection(reads))[:1]
        return [
            ReperformedStep(kind=kind, name=name, outcome="not_performed", detail=f"it needs {table}") for table in gone
        ]

    def set_clock(self, moment: datetime) -> None:
        instant = f"TIMESTAMPTZ {literal(moment.isoformat())}"
        for kind, names in _CLOCK.items():
            value = f"CAST(CAST({instant} AS TIMESTAMP) AS TIME)" if kind == "TIME" else f"CAST({instant} AS {kind})"
            for name in names:
                self.run(f"CREATE OR REPLACE TEMP MACRO {quote(name)}() AS {value}")
        self.run("CREATE OR REPLACE TEMP MACRO ago(span) AS now() - CAST(span AS INTERVAL)")
        age = "system.main.age"
        self.run(f"CREATE OR REPLACE TEMP MACRO age(past) AS {age}(today(), past), (one, other) AS {age}(one, other)")


@contextmanager
def restored(store: InputStore, record: KeptInputs, folder: Path) -> Iterator[KeptDatabase]:
    """Its files lie in `folder`. Once it is filled, its SQL can reach no other."""
    names = [*(each.table for each in record.tables), *record.views]
    with open_database(folder / "spill") as connection:
        for number, catalog in enumerate(sorted({DEFAULT_CATALOG, *(name.key[0] for name in names)})):
            path = literal(folder / f"{number}.duckdb")
            connection.execute(f"ATTACH {path} AS {quote(catalog)} (STORAGE_VERSION 'latest')")
        for name in names:
            connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(name.catalog)}.{quote(name.schema)}")
        for kept in record.tables:
            restore_table(store, connection, kept)
        project = Project(store.folder.parent.parent)
        lake_steps = {kept.table: read_again(project, connection, kept) for kept in record.tables if kept.lake}
        for statement in record.views.values():
            connection.execute(statement)
        connection.execute(f"USE {quote(DEFAULT_CATALOG)}")
        connection.execute(f"SET allowed_directories = [{literal(folder)}]; SET enable_external_access = false")
        connection.execute("PRAGMA disable_checkpoint_on_shutdown")
        yield KeptDatabase(connection, record, lake_steps)
