"""The three identities that Dagster uses at the warehouse. Each has its own token, and can do only its own job.

The client is imported at first use, so that loading a code location needs no gRPC, DuckDB or engine.
"""

import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dagster as dg
from pydantic import Field, PrivateAttr

from karhutla_dq.errors import ConfigError, KarhutlaError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.failures import StepFailure, storable, without_row_values
from karhutla_dq.orchestration.keys import table_of
from karhutla_dq.project.partitions import LATEST, Period, split_batches
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.reports import IssueOnce

if TYPE_CHECKING:
    import duckdb

    from karhutla_dq.client.client import Verification
    from karhutla_dq.client.connection import Connection
    from karhutla_dq.client.loading import TableState
    from karhutla_dq.protocol.reports import IssuedReport

Users = Mapping[str, "WarehouseUser"]
"""The resources, by role. Jobs get theirs at once: binding them later makes Dagster warn of its own beta parts."""


class WarehouseUser(dg.ConfigurableResource[None]):
    project_dir: str = Field(default=".", description="The karhutla-dq project's folder.")
    user: str = Field(description="The local user, and the name in KARHUTLA_<USER>_TOKEN.")
    url: str | None = Field(default=None, description="By default KARHUTLA_URL, or else the project's own warehouse.")
    token: str | None = Field(default=None, description="Give an EnvVar: Dagster stores and shows a plain string.")

    _connection: "Connection | None" = PrivateAttr(default=None)

    @property
    def project(self) -> Project:
        return Project(self.project_dir)

    @property
    def connection(self) -> "Connection":
        """Opened at first use, so that a run needs only the tokens of the steps that it holds."""
        from karhutla_dq.client.connection import connect

        if self._connection is None:
            try:
                self._connection = connect(self.project, self.user, url=self.url, token=self.token)
                self._connection.action("dq_whoami", {})  # No row is involved yet, so this error can be shown whole.
            except KarhutlaError as error:
                self._close()
                raise StepFailure(str(error), error) from None
        return self._connection

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._close()

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def state(self, table: TableName) -> "TableState":
        from karhutla_dq.client.loading import table_state

        with without_row_values(f"Looking up {table}"):
            return table_state(self.connection, table)

    @contextmanager
    def gate(self, inputs: dg.AssetExecutionContext | Iterable[TableName | str]) -> Iterator[None]:
        """Fails the step unless the gate is open on an asset's inputs, and they stay unchanged through the block."""
        from karhutla_dq.client.reports import gate

        with without_row_values("Asking the gate"):
            if isinstance(inputs, dg.AssetExecutionContext):
                upstream = inputs.assets_def.asset_deps
                selected = inputs.selected_asset_keys
                tables = sorted({table_of(key) for own in selected for key in upstream[own] if key not in selected})
            else:
                names = [inputs] if isinstance(inputs, str) else inputs
                tables = [TableName.parse(str(name)) for name in names]
            if not tables:
                raise ConfigError("There is no table to gate on: give the asset deps, or name the tables")
            # Taken first: each write changes the snapshot for good, so equal ones enclose the gate's answer too.
            before = [self.state(table).snapshot_id for table in tables]
            if not (answer := gate(self.connection, tables)):
                reasons = "".join(f"\n{each.table}: {each.reason}: {each.message}" for each in answer.problems)
                raise Refused(Status.FAILED_PRECONDITION, f"The gate is closed.{reasons}")
        yield
        for table, snapshot_id in zip(tables, before, strict=True):
            if self.state(table).snapshot_id != snapshot_id:
                raise StepFailure(f"{table} changed while this step read it. Validate it, and run the step again.")


class Loader(WarehouseUser):
    """Writes tables."""

    user: str = "loader"

    def load(
        self, table: TableName, batches: str | None = None, log: Callable[[dg.ExpectationResult], None] = lambda _: None
    ) -> "TableState":
        """`batches` are the days to load, if the table has a file for each. `log` is then told how each one went."""
        from karhutla_dq.client.loading import load_table

        with without_row_values(f"Loading {table}", _load_command(table, batches)):
            if (config := self.project.tables.get(table)) and config.dated_files:
                return self._load_days(table, split_batches(batches or LATEST), log)
            return load_table(self.project, self.connection, table, _open_staging)

    def _load_days(
        self, table: TableName, batches: list[str], log: Callable[[dg.ExpectationResult], None]
    ) -> "TableState":
        """A day that failed stays failed, for the alerts, until that very day is loaded."""
        from karhutla_dq.client.daily import load_periods, periods_of

        periods = periods_of(self.project, table, batches)
        errors: dict[Period, Exception | None] = {}
        try:
            return load_periods(self.project, self.connection, table, batches, errors.__setitem__)
        except Exception as error:
            errors = dict.fromkeys(periods, error) | errors
            raise
        finally:
            days = {one.label: error and _unloaded(table, one, error) for one, error in errors.items()}
            facts: dict[str, Any] = {"table": str(table), "days": dg.MetadataValue.json(days)}
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                log(dg.ExpectationResult(not any(days.values()), "files_loaded", metadata=facts))

    def split(self, table: TableName, *, if_due: bool = False) -> bool:
        """Whether the split is new."""
        with without_row_values(f"Splitting {table}", f"run --only {shlex.quote(f'{table.table}_valid')}"):
            done = self.connection.action("dq_split", {"table": str(table), "if_due": if_due})
        for rule, why in done["skipped"].items():
            dg.get_dagster_logger().warning(f"No row of {table} is tagged with the warning {rule}. {why}")
        return bool(done["new"])


class Verifier(WarehouseUser):
    """Validates tables and publishes the verdicts."""

    user: str = "verifier"

    def verify(self, table: TableName) -> "Verification":
        from karhutla_dq.client.client import Client

        with Client(self.project_dir) as client:
            return client.validate(table, connection=self.connection)


class Reporter(WarehouseUser):
    """Issues reports, when the gate lets it."""

    user: str = "reporter"

    def issue(self, report: str, parameters: Mapping[str, Any] | None = None) -> "IssuedReport":
        from karhutla_dq.client.reports import run_report

        with without_row_values(f"The report {report}", f"report run {report}"):
            return run_report(self.connection, report, parameters)

    def issue_if_due(self, report: str) -> "tuple[bool, IssuedReport]":
        """Whether it is new, and the report. An `auto` one is issued once for the same snapshots."""

        with without_row_values(f"The report {report}", f"report run {report}"):
            if self.project.report(report).auto:
                once = self.connection.call(IssueOnce(name=report))
                return once.new, once.report
        return True, self.issue(report)


def _load_command(table: TableName, batches: str | None) -> str:
    return shlex.join(["run", "--only", str(table), *(["--batch", batches] if batches else [])])


def _unloaded(table: TableName, period: Period, error: Exception) -> str:
    cause = error.description if isinstance(error, StepFailure) else storable(error, "Loading it")
    return f"{str(cause).rstrip('.')}. To try again: karhutla-dq {_load_command(table, period.label)}"


@contextmanager
def _open_staging(path: Path) -> Iterator["duckdb.DuckDBPyConnection"]:
    import duckdb
    from dagster_duckdb import DuckDBResource

    from karhutla_dq.readers.load import NOTES

    try:
        duckdb.connect(path, read_only=True).close()
    except duckdb.IOException as error:
        # DuckDBResource waits 100 seconds for a writer to finish, and as long for a file that is no database.
        if "lock" not in str(error).lower().replace(str(path).lower(), ""):
            raise ConfigError(f"{path} is not a DuckDB database that can be opened") from None
        for log in (dg.get_dagster_logger(), NOTES):  # for the UI, and for a terminal
            log.warning(f"Waiting for another program to close {path}, for up to 100 seconds. Close that program.")
    staging = DuckDBResource(database=str(path), connection_config={"access_mode": "READ_ONLY"})
    # The resource leaves its connection open, and the file locked, after an error.
    with staging.get_connection() as connection, closing(connection):
        yield connection
