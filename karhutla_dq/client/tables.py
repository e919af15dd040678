"""Makes a warehouse table ready for the engine. Every validation, explanation and draft of one starts here."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from karhutla_dq.backends.source import LANES, Dataset
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.source import LakeSource, WarehouseSource, as_stored
from karhutla_dq.client.surroundings import ProjectSurroundings
from karhutla_dq.engine.run import Measure, run_suite
from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName, quote
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.tables import DescribeTable, RunnerSnapshot, TableState
from karhutla_dq.rules.column_names import ColumnNames
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.results import Validation
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite


@dataclass(frozen=True)
class WarehouseTable:
    """A table as one caller may read it."""

    state: TableState
    dataset: Dataset
    """All of its columns, with no collation."""
    surroundings: ProjectSurroundings

    def dataset_for(self, suite: Suite) -> Dataset:
        """The dataset without the columns that the suite ignores, such as those that a split adds."""
        if not suite.ignored:
            return self.dataset
        types = {name: kind for name, kind in (self.dataset.types or {}).items() if name not in suite.ignored}
        relation = f"(SELECT {', '.join(map(quote, types))} FROM {self.dataset.relation})"
        return replace(self.dataset, relation=relation, types=types)

    def masked_rules(self, suite: Suite) -> dict[Rule, RuleError]:
        """An error for each rule known to read a masked column. The warehouse judges the rest, such as custom SQL."""
        names = ColumnNames(self.state.columns)
        return {
            rule: RuleError(
                ErrorCode.MASKED_COLUMN, f"column {column!r} is masked for this runner: add {tag} to its role's unmask"
            )
            for column, (tag, mask) in self.state.masks.items()
            for rule in suite.rules
            if column in (rule.columns or ()) and column in rule.columns_in(names) and not rule.survives(column, mask)
        }

    def run(
        self, suite: Suite, result_format: ResultFormat, *, engine: str = "sql", measure: Measure | None = None
    ) -> Validation:
        """Runs the suite on the whole table, and publishes nothing."""
        dataset, refused = self.dataset_for(suite), self.masked_rules(suite)
        return run_suite(dataset, suite, engine=engine, result_format=result_format, measure=measure, refused=refused)


@contextmanager
def open_snapshot(project: Project, connection: Connection, snapshot: RunnerSnapshot) -> Iterator[WarehouseTable]:
    """For a runner that will publish its results on this snapshot."""
    # In a resource group, a runner's queries would queue behind each other and crowd out other callers'.
    with _open(project, connection, snapshot, 1 if snapshot.limited else LANES, snapshot.reads) as opened:
        yield opened


@contextmanager
def open_table(project: Project, connection: Connection, table: TableName) -> Iterator[WarehouseTable]:
    """For any reader, who may be shown the table's values."""
    state = connection.call(DescribeTable(table=table))
    if state.masks and table.key[0] in project.sources:
        reason = f"{table} has columns that are masked for this user, and masks cannot be applied on another engine"
        raise Refused(Status.PERMISSION_DENIED, f"{reason}. Read it as one who may unmask them")
    with _open(project, connection, state, 1, {}) as opened:
        yield opened


@contextmanager
def _open(
    project: Project, connection: Connection, state: TableState, lanes: int, reads: Mapping[TableName, str]
) -> Iterator[WarehouseTable]:
    """`reads` holds the snapshot ids of the other tables that the rules read."""
    table = state.table
    with ExitStack() as closing:
        if table.key[0] in project.sources:
            from karhutla_dq.client.remote_dataset import remote_dataset

            dataset = closing.enter_context(remote_dataset(project, state, reads))
        else:
            is_lake = table.key[0] in project.lakes
            source = (LakeSource if is_lake else WarehouseSource)(connection, lanes)
            dataset = Dataset(source, as_stored(table.sql, state), str(table), types=state.columns, loaded=not is_lake)
        surroundings = ProjectSurroundings(project, connection, (state, dataset), reads, closing)
        yield WarehouseTable(state, replace(dataset, surroundings=surroundings), surroundings)
