"""Brings tables up to date and issues reports, each after all that it reads. It needs no Dagster."""

import os
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from karhutla_dq.client import dbt_copies
from karhutla_dq.client.checkpoints import ReportFailed
from karhutla_dq.client.client import Client
from karhutla_dq.client.loading import path_of
from karhutla_dq.client.planning import describe_together
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration import steps
from karhutla_dq.orchestration.outcomes import (
    Blocked,
    FileBroken,
    RunOutcome,
    Started,
    TableChecked,
    TableFailed,
    TableObserved,
    TableWritten,
)
from karhutla_dq.orchestration.outline import Outline, TableOutline
from karhutla_dq.orchestration.workers import Workers
from karhutla_dq.project.check_names import named_rules
from karhutla_dq.protocol.origins import TableLoads
from karhutla_dq.protocol.tables import TableState
from karhutla_dq.rules.quarantine import parts_of

_NOT_BUILT, _HAS_ERROR, _FAILED = "was not built", "has an error", "failed its checks"
_SMALL_BYTES, _SMALL_CELLS = 4 * 2**20, 1_000_000


@dataclass(frozen=True)
class RunRequest:
    files: Sequence[str]
    """The labels of the broken files to tell of."""
    tables: Sequence[TableName]
    reports: Mapping[str, Mapping[str, str]]
    """Each with its parameters."""
    load: bool = True
    """If false, the tables are only checked, as they stand."""
    force: bool = False
    batches: str | None = None


class _Task(NamedTuple):
    action: Literal["fill", "check"]
    table: TableName


@dataclass
class Walk:
    client: Client
    outline: Outline
    request: RunRequest
    threads: int = 0
    """How many small tables are worked on at once. With any, a walk that is cut short closes the client."""
    _stopped: dict[TableName, str] = field(default_factory=dict)
    """Why nothing may be built on each of these tables."""
    _short: set[TableName] = field(default_factory=set)
    """The tables of which only some days could be loaded, and those built on them. A report's period may not mind."""
    _states: dict[TableName, TableState | None] = field(default_factory=dict)
    _written: set[TableName] = field(default_factory=set)
    """The tables that have a new snapshot, of which there can be no verdict to keep."""
    _described: Mapping[TableName, TableLoads] = field(default_factory=dict)
    """How the tables stood at the start. It is dropped at the first write, which may leave others stale."""
    _dbt_cells: Mapping[str, int] = field(default_factory=dict)
    """The sizes of dbt's tables, if its database is held open."""

    def outcomes(self) -> Generator[RunOutcome, None, None]:
        """Does the work as it goes. `Started` comes before each piece of work, and never before what is kept."""
        outline, request = self.outline, self.request
        for label in request.files:
            yield FileBroken(label, ConfigError(outline.broken[label]))
        if outline.blockers:  # Every table's checks would only repeat that problem.
            reason = ", and ".join(f"{label} cannot be read" for label in outline.blockers)
            subjects: list[TableName | str] = [*request.tables, *request.reports]
            yield from (Blocked(each, reason) for each in subjects)
            return
        yield from self._all_tables()
        for title, parameters in request.reports.items():
            report = outline.reports[title]
            if reason := self._hindrance(report.tables):
                yield Blocked(title, reason)
            elif report.problem:
                yield ReportFailed(title, ConfigError(report.problem))
            else:
                yield Started(title)
                yield from steps.issue(self.client, title, parameters)

    def _all_tables(self) -> Iterator[RunOutcome]:
        after = _in_order(self.outline, self.request.tables)
        loaded = [self.outline.tables[name] for name in self.request.tables if self.request.load]
        whole = [each.name for each in loaded if not (each.config.external or each.config.dated_files)]
        if len(whole) > 1 and not self.request.force:
            with suppress(KarhutlaError):  # Each load will say why.
                self._described = describe_together(self.client.connection("loader"), whole)
        if not self.threads:
            for task in after:
                yield from self._do(task)
            return
        connections = [self.client.connection(user) for user in ("loader", "verifier")]

        def cancel() -> None:
            for connection in connections:
                connection.close()

        # The last first, so that reading, building, checking and recording overlap from the start.
        levels = {task: (-self.outline.tables[task.table].depth, task.action == "fill") for task in after}
        after = {task: after[task] for task in sorted(after, key=levels.__getitem__)}
        copies = {each.name: each.config.duckdb.path for each in loaded if each.config.dbt and each.config.duckdb}
        workers = Workers(after, self._do, self._is_small)
        with ExitStack() as held, closing(workers.outcomes(self.threads, cancel)) as outcomes:
            for file in set(copies.values()):  # A project has one such file at most.
                with suppress(ConfigError):  # Each load will say why.
                    path = Path(path_of(self.outline.project, file, ""))
                    self._dbt_cells = held.enter_context(dbt_copies.held_open(path))
            for outcome in outcomes:
                if all(name in self._states or name in self._stopped for name in copies):
                    held.close()
                yield outcome

    def _do(self, task: _Task) -> Iterator[RunOutcome]:
        table = self.outline.tables[task.table]
        for outcome in self._fill(table) if task.action == "fill" else self._check(table):
            self._note(outcome)
            is_kept = isinstance(outcome, TableObserved) or (isinstance(outcome, TableWritten) and outcome.kept)
            if task.action == "fill" and not is_kept:
                self._described = {}
            yield outcome
            if isinstance(outcome, Started):  # Threads that enter a package by different modules can deadlock.
                import_module("pyarrow")

    def _is_small(self, task: _Task) -> bool:
        """True if the task is known to read little, in the warehouse or from one file, and with no code of a user's."""
        table = self.outline.tables[task.table]
        config = table.config
        if task.action == "check":
            rules = (rule for file in table.suites if file.suite for rule in file.suite.rules)
            return not any(rule.code for rule in rules) and all(map(self._holds_little, {table.name, *table.consulted}))
        if config.dbt:
            return self._dbt_cells.get(config.dbt.relation, _SMALL_CELLS + 1) <= _SMALL_CELLS
        if config.file and not config.dated_files:
            with suppress(ConfigError, OSError):
                path = path_of(self.outline.project, config.file, "")
                return os.path.isfile(path) and os.path.getsize(path) <= _SMALL_BYTES  # noqa: PTH113, PTH202 (may be a URL)
        return bool(config.sql) and all(map(self._holds_little, table.parents))

    def _holds_little(self, name: TableName) -> bool:
        state = self._states.get(name)
        is_here = self.outline.tables[name].engine == "duckdb"
        return bool(state and is_here and state.rows is not None and state.rows * len(state.columns) <= _SMALL_CELLS)

    def _fill(self, table: TableOutline) -> Iterator[RunOutcome]:
        name, request = table.name, self.request
        if not request.load or name in self._states or name in self._stopped:  # One split fills three tables.
            return
        hindrance, known = self._hindrance(_awaited_by(self.outline, table)), self._described.get(name)
        if table.external:
            yield from steps.observe(self.client, name)
        elif table.problem:
            yield TableFailed(name, ConfigError(table.problem))
        elif table.config.as_built:  # It is built once, so only from whole inputs, and then stands without them.
            hindrance = hindrance or ", and ".join(f"{each} lacks days" for each in sorted(self._short & table.parents))
            yield from steps.load(self.client, name, force=request.force, hindrance=hindrance)
            return
        elif hindrance:
            yield Blocked(name, hindrance)
        elif table.split_from:
            parts = [part for part in parts_of(table.split_from) if part in request.tables]
            yield from steps.split(self.client, table.split_from, parts, force=request.force)
        else:
            yield from steps.load(self.client, name, request.batches, force=request.force, known=known)
        self._short.update([name] if self._short & table.parents else [])

    def _check(self, table: TableOutline) -> Iterator[RunOutcome]:
        name = table.name
        if name in self._stopped or not table.suites:
            return
        named, quarantined = named_rules(table.suites), bool(table.config.quarantine)
        state = None if self.request.force or name in self._written else self._states.get(name)
        if state and (kept := steps.kept_checks(self.client, state, named, quarantined=quarantined)):
            yield kept
        else:
            yield Started(str(name))
            yield from steps.check(self.client, name, named, quarantined=quarantined)

    def _note(self, outcome: RunOutcome) -> None:
        match outcome:
            case TableWritten() | TableObserved():
                self._states[outcome.table] = outcome.state
                if isinstance(outcome, TableWritten) and not outcome.kept:
                    self._written.add(outcome.table)
            case TableFailed(state=state) if state:
                self._states[outcome.table] = state
                self._short.add(outcome.table)
            case TableFailed():
                self._stopped[outcome.table] = _HAS_ERROR
            case TableChecked() if not outcome.passed:
                self._stopped[outcome.step.table] = _HAS_ERROR if outcome.errors else _FAILED
            case Blocked(subject=TableName() as table):
                self._stopped[table] = _NOT_BUILT

    def _hindrance(self, inputs: Collection[TableName]) -> str:
        return ", and ".join(f"{name} {self._stopped[name]}" for name in sorted(inputs) if name in self._stopped)


def _awaited_by(outline: Outline, table: TableOutline) -> frozenset[TableName]:
    """The tables that must pass first. An `as_built` copy is made once, so it awaits all that the gate judges."""
    return table.parents | (outline.relied_on(table.parents) - {table.name} if table.config.as_built else set())


def _in_order(outline: Outline, tables: Sequence[TableName]) -> dict[_Task, set[_Task]]:
    """The tasks, each with those that must come before it.

    A table is filled once its inputs are checked, and checked once all that its rules read is filled.
    """
    chosen, after = set(tables), dict[_Task, set[_Task]]()
    for name in tables:
        table = outline.tables[name]
        parents, consulted = table.parents & chosen, table.consulted & chosen
        after[_Task("fill", name)] = {_Task("fill", each) for each in parents}
        after[_Task("fill", name)] |= {_Task("check", each) for each in _awaited_by(outline, table) & chosen}
        after[_Task("check", name)] = {_Task("fill", each) for each in (name, *consulted)}
    while True:
        try:
            order = TopologicalSorter({task: sorted(first) for task, first in after.items()}).static_order()
            return {task: after[task] for task in order}
        except CycleError as error:
            # A rule reads a table that is built from its own. That one is built first, and the gate judges both.
            check, fill = next(pair for pair in pairwise(error.args[1]) if pair[0].action == "check")
            after[fill].remove(check)
