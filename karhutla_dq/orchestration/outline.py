"""What a project's files say about its tables and reports. A broken file becomes a problem to show, not an error."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, TypeVar

from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.names import TableName
from karhutla_dq.project.checkpoints import FOLDER, read_checkpoints
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.project.tables import TableConfig, Tables, cut_circles
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.suite import SuiteFile

if TYPE_CHECKING:
    from karhutla_dq.orchestration.keys import TableKeys

Content = TypeVar("Content")


@dataclass
class TableOutline:
    name: TableName
    config: TableConfig = field(default_factory=TableConfig)
    suites: list[SuiteFile] = field(default_factory=list)
    parents: frozenset[TableName] = frozenset()
    """The tables that it is built from: by its SQL, its split or `built_from`, and through views."""
    split_from: TableName | None = None
    consulted: frozenset[TableName] = frozenset()
    """The other tables that its rules read."""
    relies_on: frozenset[TableName] = frozenset()
    """The tables, other than its parents, that the gate holds behind it: mostly those that its critical rules read."""
    depth: int = 0
    """The longest chain of derived tables that ends in it."""
    engine: str = "duckdb"
    problem: str | None = None

    @property
    def external(self) -> bool:
        return self.config.external and not self.split_from


@dataclass
class ReportOutline:
    name: str
    config: Report
    tables: frozenset[TableName]
    problem: str | None = None


class Outline:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.broken: dict[str, str] = {}
        """The problem with each config file that cannot be read, and each suite file that belongs to no table."""
        self.tables: dict[TableName, TableOutline] = {}
        self.reports: dict[str, ReportOutline] = {}
        self.sources = self._read("config/sources.yaml", lambda: project.sources) or {}

        declared = self._read("config/tables.yaml", lambda: project.declared) or Tables()
        for name, config in declared.tables.items():
            self.tables[name] = TableOutline(name, config)
        for part, parents in declared.split_parents.items():
            self._include([part])
            self.tables[part].parents, self.tables[part].split_from = self._include(parents), declared.split_from[part]
        for table in list(self.tables.values()):
            self._trace(table)
        for title, report in (self._read("config/reports.yaml", lambda: project.reports) or {}).items():
            self._add_report(title, report)
        self._add_suites()
        self._measure_depths()
        lakes = self._read("config/sources.yaml", lambda: project.lakes) or {}
        for table in self.tables.values():
            if source := self.sources.get(table.name.key[0]):
                table.engine = source.backends[0].name if len(source.backends) == 1 else "sql"
            elif lake := lakes.get(table.name.key[0]):
                table.engine = "deltalake" if lake.delta else "iceberg"
        self.tenant = self._read("config/project.yaml", lambda: project.settings.tenant)
        self.checkpoints = self._read(FOLDER, lambda: read_checkpoints(project)) or {}
        self.broken |= {file.label: file.problem for file in self.checkpoints.values() if file.problem}

    @cached_property
    def keys(self) -> "TableKeys":
        from karhutla_dq.orchestration.keys import TableKeys  # It imports Dagster.

        return TableKeys(self.project, self.tenant)

    @property
    def blockers(self) -> list[str]:
        """The broken files that block every load and report, since the loads or checks are unknown without them."""
        labels = "config/project.yaml", "config/sources.yaml", "config/tables.yaml", "suites"
        return [label for label in labels if label in self.broken]

    def needed_for(self, tables: Iterable[TableName]) -> set[TableName]:
        """These tables, and all that loading and checking them reads."""
        needed: set[TableName] = set()
        waiting = list(tables)
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed.add(name)
                waiting += self.tables[name].parents | self.tables[name].consulted | self.tables[name].relies_on
                waiting += parts_of(source) if (source := self.tables[name].split_from) else ()
        return needed

    def relied_on(self, tables: Iterable[TableName]) -> set[TableName]:
        """The tables behind these that must pass the gate too, though nothing need be built from them."""
        seen, relied, waiting = set[TableName](), set[TableName](), list(tables)
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                table = self.tables[name]
                relied |= table.relies_on
                waiting += table.relies_on | (frozenset() if table.config.as_built else table.parents)
        return relied

    def add_links(
        self,
        views: Mapping[TableName, Iterable[TableName]],
        filled_from: Mapping[TableName, Iterable[TableName]],
        filters_read: Mapping[str, Iterable[TableName]],
    ) -> None:
        """Adds what only the warehouse knows: what views, external tables' writers and issuers' row filters read."""

        def through_views(names: frozenset[TableName]) -> frozenset[TableName]:
            return names | self._include([table for name in names for table in views.get(name, ())])

        for name, inputs in filled_from.items():
            self._include([name])
            self.tables[name].relies_on |= self._include(list(inputs))
        for table in list(self.tables.values()):
            table.parents = through_views(table.parents)
        for report in self.reports.values():
            report.tables = through_views(report.tables | self._include(list(filters_read.get(report.name, ()))))
        for table in list(self.tables.values()):
            table.consulted = through_views(table.consulted) - {table.name}
            table.relies_on = through_views(table.relies_on) - {table.name}
        self._measure_depths()

    def _read(self, label: str, read: Callable[[], Content]) -> Content | None:
        try:
            return read()
        except KarhutlaError as error:
            self.broken[label] = str(error)
            return None

    def _include(self, names: Iterable[TableName]) -> frozenset[TableName]:
        for name in names:
            if name not in self.tables:
                self.tables[name] = TableOutline(name)
        return frozenset(names)

    def _tables_read(self, sql: str, place: str, *, elsewhere: bool = True) -> frozenset[TableName]:
        from karhutla_dq.client.loading import tables_read

        return tables_read(sql, place, self.sources if elsewhere else None)

    def _trace(self, table: TableOutline) -> None:
        table.parents |= self._include(table.config.built_from)
        try:
            if sql := table.config.sql:
                read = self._tables_read(sql, f"config/tables.yaml: {table.name}", elsewhere=False)
                table.parents = self._include(read)
        except ConfigError as error:
            table.problem = str(error)

    def _add_report(self, name: str, report: Report) -> None:
        tables, problem = set(report.requires), None
        steps = [("sql", report.sql), *((f"sheet {title}", sql) for title, sql in report.sheets.items())]
        for step, sql in [*steps, *((f"assert {each.name}", each.sql) for each in report.asserts)]:
            try:
                tables |= self._tables_read(sql, f"config/reports.yaml: {name} > {step}")
            except ConfigError as error:
                problem = problem or str(error)
        self.reports[name] = ReportOutline(name, report, self._include(tables), problem)

    def _add_suites(self) -> None:
        folder = self._read("config/project.yaml", lambda: self.project.suites)
        if folder is None:
            return
        self._include(self._read("suites", folder.tables) or ())
        if "suites" in self.broken:
            return
        for table in list(self.tables.values()):
            table.suites = folder.of(table.name)
            consulted: set[TableName] = set()
            critical: set[TableName] = set()
            for rule in (rule for file in table.suites if file.suite for rule in file.suite.rules):
                for query in rule.queries(table.name):
                    with suppress(ConfigError):  # The rule's own check will fail, and say why.
                        read = self._tables_read(query, rule.name)
                        consulted |= read
                        critical |= read if rule.critical else set()
            table.consulted = self._include(consulted - {table.name})
            table.relies_on = frozenset(critical - {table.name})
        shown = {file.label for table in self.tables.values() for file in table.suites}
        self.broken |= {file.label: str(file.problem) for file in folder.misnamed() if file.label not in shown}

    def _measure_depths(self) -> None:
        """Sets each table's depth, and breaks any cycle of derived tables, for which Dagster would refuse them all."""
        parents = {name: table.parents for name, table in self.tables.items()}
        for circle in cut_circles(parents):
            path = " > ".join(map(str, circle))
            for name in circle:
                self.tables[name].problem = f"config/tables.yaml: {name} is derived from itself: {path}"
        for name in TopologicalSorter(parents).static_order():
            table = self.tables[name]
            table.parents = parents[name]
            table.depth = max((self.tables[parent].depth + 1 for parent in table.parents), default=0)
