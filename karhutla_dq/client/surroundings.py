"""Gives a table's controls what lies beyond its rows: other tables, in any catalog, and its earlier figures."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any

from karhutla_dq.backends.source import Dataset, QueryError, Source, rows_of, uncollated
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.source import WarehouseSource, as_stored
from karhutla_dq.engine.run import table_of
from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.partitions import NamedBatch, chosen_by
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.figures import GetFigures, KeepFigures
from karhutla_dq.protocol.tables import DescribeTable, TableState
from karhutla_dq.rules.check import Check
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.surroundings import Combined, Figures, Past, TextRows
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Sql


class ProjectSurroundings:
    """For one caller and one snapshot. It opens another table at first use, and `closing` closes it."""

    def __init__(
        self,
        project: Project,
        connection: Connection,
        own: tuple[TableState, Dataset],
        reads: Mapping[TableName, str],
        closing: ExitStack,
    ) -> None:
        self._project, self._connection, self._reads, self._closing = project, connection, reads, closing
        self._state, dataset = own
        self._warehouse = dataset.source if isinstance(dataset.source, WarehouseSource) else WarehouseSource(connection)
        self._opened: dict[TableName | None, tuple[TableState | None, Dataset]] = {None: own, self._state.table: own}
        self._fetched: dict[Combined, list[tuple[Any, ...]]] = {}
        self._measured: dict[str, TextRows] = {}

    def table(self, name: TableName | None, columns: Collection[str], conditions: Collection[str]) -> Table:
        with _for_one_rule():
            state, dataset = self._open(name)
        if state and state.rows is None:
            raise RuleError(ErrorCode.QUERY_FAILED, f"this user has a row filter on {state.table}, so sees no total")
        masks = state.masks if state else {}
        in_conditions = (column for each in conditions for column in chosen_by(NamedBatch("", each), None, masks))
        for column in (*map(fold, columns), *in_conditions):
            if column in masks:
                remedy = f"add {masks[column].tag} to its role's unmask"
                problem = f"column {column!r} of {dataset.label} is masked for this runner: {remedy}"
                raise RuleError(ErrorCode.MASKED_COLUMN, problem)
        return table_of(dataset)

    def fetch(self, query: Combined) -> list[tuple[Any, ...]]:
        if query not in self._fetched:
            with _for_one_rule(), self.gathered(query) as (source, select):
                self._fetched[query] = rows_of(source, select)
        return self._fetched[query]

    @contextmanager
    def gathered(self, query: Combined) -> Iterator[tuple[Source, Sql]]:
        from karhutla_dq.engine.combining import gathered

        with gathered(query, lambda name: self._open(name)[1].source) as found:
            yield found

    def now(self) -> datetime:
        return datetime.now(UTC)

    def past(self, series: str) -> Past:
        with _for_one_rule():
            request = GetFigures(table=self._state.table, snapshot_id=self._state.snapshot_id, series=series)
            found = self._connection.call(request)
        return Past(found.at, [Figures(each.at, each.groups) for each in found.earlier])

    def keep(self, series: str, groups: TextRows) -> None:
        self._measured[series] = groups

    def send_figures(self) -> None:
        """Hands the warehouse what the controls measured, once their results are published."""
        table, snapshot_id = self._state.table, self._state.snapshot_id
        for series, groups in self._measured.items():
            rows = list(map(list, groups))
            self._connection.call(KeepFigures(table=table, snapshot_id=snapshot_id, series=series, groups=rows))

    def require_plain_sight(self, check: Check) -> None:
        """Fails a rule whose SQL reads, on another engine, a table that is masked or filtered for this user."""
        from karhutla_dq.backends.routing import route

        for routed in filter(None, (route(self._project.sources, sql) for sql in check.queries(self._state.table))):
            for name in sorted(routed[1].tables - {self._state.table}):
                with _for_one_rule():
                    state = self._connection.call(DescribeTable(table=name))
                if state.masks or state.rows is None:
                    raise RuleError(ErrorCode.MASKED_COLUMN, f"this user has a mask or a row filter on {name}")

    def _open(self, name: TableName | None) -> tuple[TableState | None, Dataset]:
        """The table as the caller sees it. A view has no state: the warehouse judges its masks and filters."""
        if name is not None and name not in self._opened:
            self._opened[name] = self._open_other(name)
        return self._opened[name]

    def _open_other(self, name: TableName) -> tuple[TableState | None, Dataset]:
        config = self._project.sources.get(name.key[0])
        try:
            state = self._connection.call(DescribeTable(table=name))
        except Refused as refusal:
            if config or refusal.code is not Code.IS_A_VIEW:
                raise
            types = self._warehouse.columns(name.sql)
            return None, Dataset(self._warehouse, uncollated(name.sql, types), str(name), types=types)
        if not config:
            return state, Dataset(self._warehouse, as_stored(name.sql, state), str(name), types=state.columns)
        from karhutla_dq.client.remote_dataset import remote_dataset

        return state, self._closing.enter_context(remote_dataset(self._project, state, self._reads))


@contextmanager
def _for_one_rule() -> Iterator[None]:
    """Fails the rule for a refusal that concerns it alone. A lost connection or a changed table ends the attempt."""
    try:
        yield
    except Refused as refusal:
        if refusal.status not in (Status.INVALID_ARGUMENT, Status.NOT_FOUND, Status.PERMISSION_DENIED):
            raise
        raise RuleError(ErrorCode.QUERY_FAILED, refusal.reason) from None
    except QueryError as error:
        raise RuleError(ErrorCode.QUERY_FAILED, error.cause[:500]) from None
