"""The three identities that Dagster uses at the warehouse. Each has its own token, and can do only its own job.

The client is imported at first use, so that loading a code location needs no gRPC, DuckDB or engine.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import dagster as dg
from pydantic import Field, PrivateAttr

from karhutla_dq.errors import Code, ConfigError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.failures import StepFailure, without_row_values
from karhutla_dq.orchestration.keys import TableKeys
from karhutla_dq.orchestration.liveness import marked_alive
from karhutla_dq.project.project import Project

if TYPE_CHECKING:
    from karhutla_dq.client.client import Client
    from karhutla_dq.client.connection import Connection

Users = Mapping[str, "WarehouseUser"]
"""The resources, by role. Jobs get theirs at once: binding them later makes Dagster warn of its own beta parts."""


class WarehouseUser(dg.ConfigurableResource[None]):
    project_dir: str = Field(default=".", description="The karhutla-dq project's folder.")
    user: str = Field(description="The local user, and the name in KARHUTLA_<USER>_TOKEN.")
    url: str | None = Field(default=None, description="By default KARHUTLA_URL, or else the project's own warehouse.")
    token: str | None = Field(default=None, description="Give an EnvVar: Dagster stores and shows a plain string.")

    _connection: "Connection | None" = PrivateAttr(default=None)
    _held: ExitStack = PrivateAttr(default_factory=ExitStack)

    @property
    def project(self) -> Project:
        return Project(self.project_dir)

    @property
    def connection(self) -> "Connection":
        """The connection to the warehouse. It opens at first use, so a run needs only its own steps' tokens."""
        from karhutla_dq.client.connection import connect

        if self._connection is None:
            self._connection = connect(self.project, self.user, url=self.url, token=self.token)
        return self._connection

    def client(self, **others: "WarehouseUser") -> "Client":
        """A client that acts as this user, except in the roles for which `others` names another."""
        from karhutla_dq.client.client import Client

        return Client(self.project, connect_as=lambda role: others.get(role, self).connection)

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        if context.run:
            with suppress(ConfigError):  # The first step says that the folder is missing.
                self._held.enter_context(marked_alive(self.project, context.run.run_id))

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        self._held.close()
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def table_keys(self) -> TableKeys:
        return TableKeys(self.project, self.project.settings.tenant)

    def _snapshot_id(self, table: TableName) -> str:
        from karhutla_dq.client.loading import table_state

        with without_row_values(f"Looking up {table}"):
            return table_state(self.connection, table).snapshot_id

    @contextmanager
    def gate(self, inputs: dg.AssetExecutionContext | Iterable[TableName | str]) -> Iterator[None]:
        """Fails the step unless the gate is open on an asset's inputs, and they stay unchanged through the block."""
        from karhutla_dq.client.reports import gate

        with without_row_values("Asking the gate"):
            if isinstance(inputs, dg.AssetExecutionContext):
                upstream = inputs.assets_def.asset_deps
                selected = inputs.selected_asset_keys
                keys = self.table_keys()
                tables = sorted({keys.table(key) for own in selected for key in upstream[own] if key not in selected})
            else:
                names = [inputs] if isinstance(inputs, str) else inputs
                tables = [TableName.parse(str(name)) for name in names]
            if not tables:
                raise ConfigError("There is no table to gate on: give the asset deps, or name the tables")
            # Taken first: each write changes the snapshot for good, so equal ones enclose the gate's answer too.
            before = [self._snapshot_id(table) for table in tables]
            if not (answer := gate(self.connection, tables)):
                reasons = "".join(f"\n{each.table}: {each.reason}: {each.message}" for each in answer.problems)
                raise Refused(Status.FAILED_PRECONDITION, f"The gate is closed.{reasons}", Code.GATE_CLOSED)
        yield
        for table, snapshot_id in zip(tables, before, strict=True):
            if self._snapshot_id(table) != snapshot_id:
                raise StepFailure(f"{table} changed while this step read it. Validate it, and run the step again.")


class Loader(WarehouseUser):
    """Writes tables."""

    user: str = "loader"


class Verifier(WarehouseUser):
    """Validates tables and publishes the verdicts."""

    user: str = "verifier"


class Reporter(WarehouseUser):
    """Issues reports, when the gate lets it."""

    user: str = "reporter"
