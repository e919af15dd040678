"""The checks that compare a project's files with the tables in its warehouse. No row is read."""

from contextlib import suppress
from functools import cache

from karhutla_dq.client.connection import Connection, connect
from karhutla_dq.client.lint.configs import LintProblem
from karhutla_dq.client.lint.controls import control_problems
from karhutla_dq.client.lint.files import ProjectFiles, queries_of
from karhutla_dq.client.loading import table_state
from karhutla_dq.client.planning import describe_loads
from karhutla_dq.client.route import warehouse_url
from karhutla_dq.errors import Code, ConfigError, Refused, Status
from karhutla_dq.names import TableName, did_you_mean, fold, split_name
from karhutla_dq.project.classification import Classification
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Reports
from karhutla_dq.protocol.gate import AskGate, GateProblem, Reason
from karhutla_dq.protocol.upkeep import ListHiddenInputs
from karhutla_dq.rules.column_names import ColumnNames
from karhutla_dq.sql.select import parse_select
from karhutla_dq.sql.tokens import fill_parameters

_CANNOT_SEE = (Status.NOT_FOUND, Status.PERMISSION_DENIED, Status.INVALID_ARGUMENT)


def has_warehouse(project: Project) -> bool:
    return bool(warehouse_url(project)) or any(project.state.glob("*.duckdb")) or _has_lakes(project)


def _has_lakes(project: Project) -> bool:
    """Their tables can be seen before anything is loaded."""
    try:
        return bool(project.lakes)
    except ConfigError:
        return False


def check_against_warehouse(files: ProjectFiles) -> list[str]:
    """Adds to the files' problems, asking as the verifier. Returns what could not be checked, and why."""
    with connect(files.project, "verifier") as connection:
        checks = _Checks(files, connection)
        checks.suites()
        checks.trailers()
        checks.tags()
        checks.inputs()
        checks.reports()
    return list(checks.unchecked.values())


class _Checks:
    def __init__(self, files: ProjectFiles, connection: Connection) -> None:
        self.files = files
        self.connection = connection
        self.unchecked: dict[TableName, str] = {}
        self.absent: set[TableName] = set()
        self.masked: dict[TableName, set[str]] = {}
        self.columns = cache(self._columns)

    def _columns(self, table: TableName) -> ColumnNames | None:
        """The table's columns. None for a view, or a table that is absent or hidden."""
        if table.key[0] in self.files.sources:  # asking would have the whole table read
            self.unchecked[table] = f"{table} is on another engine, so its columns were not checked."
            return None
        try:
            state = table_state(self.connection, table)
            self.masked[table] = set(state.masks)
            return ColumnNames(state.columns)
        except Refused as refusal:
            if refusal.status not in _CANNOT_SEE:
                raise
            if refusal.status is Status.NOT_FOUND:
                self.absent.add(table)
                if table in self.files.declared:
                    self.unchecked[table] = f"{table} is not loaded yet, so its columns were not checked."
            elif refusal.status is Status.PERMISSION_DENIED:
                self._denied(table, refusal)
            return None

    def _denied(self, table: TableName, refusal: Refused) -> None:
        """Notes that a table was refused. If a misplaced tag or row filter is the cause, flags its file too."""
        at_fault = {Code.MISPLACED_TAG: self.files.classification, Code.MISPLACED_FILTER: self.files.policy}
        reason = refusal.reason
        if config := at_fault.get(refusal.code):
            config.problems.append(LintProblem.from_message(config.label, reason))
            reason = f"mend {config.label} first."
        self.unchecked[table] = f"{table} was not checked: {reason}"

    def unknown_table(self, table: TableName) -> str | None:
        """A message if the table is neither in the warehouse nor declared. Otherwise None."""
        if self.columns(table) is not None or table not in self.absent or table in self.files.declared:
            return None
        near = did_you_mean(str(table), map(str, self.files.declared))
        return f"{table} is neither in the warehouse nor in config/tables.yaml.{near}"

    def unknown_column(self, table: TableName, column: str, *, of_rule: bool = False) -> str | None:
        """Only a rule may name a struct's field, or a nameless column as pandas does."""
        columns = self.columns(table)
        if columns is None or ((found := columns.find(column)) and (of_rule or fold(found.holder) == fold(column))):
            return None
        if of_rule and fold(column.partition(".")[0]) in self.masked[table]:  # a mask hides a struct's fields
            return None
        return f"{table} has no column {column!r}.{did_you_mean(column, columns.types)}"

    def suites(self) -> None:
        for table, label, suite in self.files.suites:
            if cause := self.unknown_table(table):
                self.files.found.append(LintProblem(label, cause))
            for index, rule in enumerate(suite.rules):
                causes = [self.unknown_column(table, column, of_rule=True) for column in rule.named_columns]
                for other, columns in rule.check.reads_elsewhere().items():
                    causes += [
                        self.unknown_table(other),
                        *(self.unknown_column(other, column) for column in sorted(columns)),
                    ]
                if not any(causes):
                    causes += control_problems(self.connection, self.files.sources, table, rule)
                self.files.found += [
                    LintProblem(label, f"{suite.place_of(index)}: {cause}") for cause in causes if cause
                ]

    def trailers(self) -> None:
        for table, config in self.files.declared.items():
            for column in config.trailer.sums if config.trailer else ():
                if cause := self.unknown_column(table, column):
                    self.files.tables.flag(("tables", str(table), "trailer", "sums", column), cause)

    def tags(self) -> None:
        classification = self.files.classification
        for name in (classification.value or Classification()).columns:
            *parts, column = split_name(name)
            if cause := self.unknown_table(TableName(*parts)) or self.unknown_column(TableName(*parts), column):
                classification.flag(("columns", name), f"{cause} This tag masks nothing.")

    def inputs(self) -> None:
        """Flags `built_from` and SQL that name a table which does not exist, or which nothing keeps current."""
        files = self.files
        places = {place: read for place, read in files.reads.items() if place[0] in ("tables", "reports")}
        for table, config in files.declared.items():
            places["tables", str(table), "built_from"] = frozenset(config.built_from)
        for name, report in (files.reports.value or Reports()).reports.items():
            places["reports", name, "requires"] = frozenset(report.requires)
        named = {table for read in places.values() for table in read if table.key[0] not in files.sources}
        views = self.connection.call(ListHiddenInputs(tables=sorted(named))).views
        abandoned = cache(self.is_abandoned)
        for place, read in places.items():
            config_file = files.tables if place[0] == "tables" else files.reports
            for table in sorted(read):
                if place[0] == "tables" and (cause := self.unknown_table(table)):
                    config_file.flag(place, cause)
                for each in filter(abandoned, views.get(table, [table])):
                    through = "" if each == table else f", through the view {table},"
                    near = did_you_mean(str(each), map(str, files.declared))
                    config_file.flag(
                        place,
                        f"it reads{through} {each}, which config/tables.yaml once loaded and no longer has. Nothing "
                        f"keeps that table current, so the gate is closed. Read another, or list it again.{near}",
                    )

    def is_abandoned(self, table: TableName) -> bool:
        # With a broken config/tables.yaml, every table would seem so.
        if not self.files.tables.is_valid or table in self.files.declared or self.columns(table) is None:
            return False
        return any(fault.undeclared for fault in describe_loads(self.connection, table).faults)

    def reports(self) -> None:
        config = self.files.reports
        for name, report in (config.value or Reports()).reports.items():
            tables = {*report.requires}
            blanks = {key: f"CAST(NULL AS {each.sql_type})" for key, each in report.parameters.items()}
            for place, written in queries_of(name, report).items():
                if (read := self.files.reads.get(place)) is not None:
                    tables |= read
                    if any(table.key[0] in self.files.sources for table in read):
                        continue  # the warehouse runs nothing but the report itself on another engine
                    sql = fill_parameters(
                        written, {key: blanks.get(fold(key), "NULL") for key in parse_select(written).parameters}
                    )
                    if all(self.columns(table) is not None for table in read) and (cause := self.binding_error(sql)):
                        config.flag(place, cause)
            for problem in self.gate_problems(name):
                if problem.reason is Reason.NOT_VALIDATED and (unvalidated := _table_of(problem)):
                    tables.add(unvalidated)  # The gate finds the tables behind views too.
                elif problem.reason in (Reason.NOT_VALIDATED, Reason.MASKED, Reason.ROW_FILTER):
                    config.flag(("reports", name), f"{problem.table}: {problem.message}")
            for table in sorted(tables):
                if cause := self.unknown_table(table):
                    config.flag(("reports", name), cause)
                elif self.columns(table) is not None:
                    self.files.flag_no_suite(name, table)

    def binding_error(self, sql: str) -> str | None:
        """Runs the query for no rows, and returns the warehouse's error if it has one."""
        try:
            self.connection.query(f"SELECT * FROM ({sql.strip().rstrip(';')}\n) LIMIT 0").read_all()
        except Refused as refusal:
            if refusal.status is Status.INVALID_ARGUMENT:
                return " ".join(refusal.reason.partition("\n\n")[0].split())
        return None

    def gate_problems(self, report: str) -> tuple[GateProblem, ...]:
        with suppress(Refused):
            return self.connection.call(AskGate(report=report)).problems
        return ()


def _table_of(problem: GateProblem) -> TableName | None:
    """None if the problem is about a system table, or about a report that reads no table."""
    with suppress(ConfigError):
        return TableName.parse(problem.table)
    return None
