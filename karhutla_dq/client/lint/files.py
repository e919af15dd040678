"""The checks that need nothing but the project's files."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from karhutla_dq.backends.routing import read_select
from karhutla_dq.client.lint.configs import ConfigFile, LintProblem
from karhutla_dq.client.loading import locate
from karhutla_dq.client.steps import checkpoint_problems
from karhutla_dq.config_files import expand_variables, visible_entries
from karhutla_dq.errors import ConfigError, DataError, KarhutlaError, SuiteError
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.names import TableName, did_you_mean, is_s3
from karhutla_dq.project.alerts import Alerts
from karhutla_dq.project.archive import ArchiveConfig
from karhutla_dq.project.checkpoints import FOLDER, read_checkpoints
from karhutla_dq.project.classification import Classification
from karhutla_dq.project.dbt import with_dbt_tables
from karhutla_dq.project.identity import Identity
from karhutla_dq.project.policy import NO_POLICY, Policy
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report, Reports
from karhutla_dq.project.settings import Settings
from karhutla_dq.project.sources import SourceConfig, Sources
from karhutla_dq.project.suites import SuiteFolder
from karhutla_dq.project.tables import TableConfig, Tables, cut_circles
from karhutla_dq.readers.paths import WITH_TRAILER, type_by_ending
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.suite import Suite
from karhutla_dq.strict import Place

_NOTES = (".md", ".txt", ".rst")
_FOLDERS = ("checks", "checkpoints")
_SETTINGS_ENDINGS = (".yaml", ".yml", ".json", ".toml")


def lint_suite_file(project: Project, path: str, parameters: Mapping[str, Any]) -> list[LintProblem]:
    try:
        suite = load_suite(path, parameters, modules=project.settings.expectation_modules, root=project.root)
    except SuiteError as error:
        return _each_line(path, str(error))
    return list(_query_problems(path, suite, TableName.qualify("batch"), {}))


def _each_line(file: str, text: str, line: int | None = None) -> list[LintProblem]:
    return [LintProblem.from_message(file, message, line) for message in text.split("\n")]


def _query_problems(
    file: str, suite: Suite, table: TableName, sources: Mapping[str, SourceConfig]
) -> Iterator[LintProblem]:
    for number, rule in enumerate(suite.rules, 1):
        try:
            for sql in rule.queries(table):
                read_select(sources, sql)
        except (KarhutlaError, RuleError) as error:
            yield LintProblem(file, f"rule {number}: {_first_line(error)}")


def _first_line(error: Exception) -> str:
    return (error.message if isinstance(error, RuleError) else str(error)).partition("\n")[0]


def queries_of(name: str, report: Report) -> dict[Place, str]:
    asserts: dict[Place, str] = {
        ("reports", name, "asserts", index, "sql"): each.sql for index, each in enumerate(report.asserts)
    }
    sheets: dict[Place, str] = {("reports", name, "sheets", title): sql for title, sql in report.sheets.items()}
    return {("reports", name, "sql"): report.sql, **sheets, **asserts}


class ProjectFiles:
    """Checks the files as it reads them, and keeps what they say for the checks that need a warehouse."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._configs: list[ConfigFile[Any]] = []
        self.found: list[LintProblem] = []
        settings = self._config("project", Settings)
        self.tables = self._config("tables", Tables)
        self.reports = self._config("reports", Reports)
        self.policy = self._config("policy", Policy)
        self.classification = self._config("classification", Classification)
        self.elsewhere = self._config("sources", Sources).value or Sources()
        self.sources = self.elsewhere.databases
        self._config("identity", Identity)
        self._config("archive", ArchiveConfig)
        self.alerts = self._config("alerts", Alerts)
        self.folder = SuiteFolder(project.root, settings.value or Settings())
        declared = self._with_dbt(settings)
        self.declared = dict.fromkeys(declared.split_from, TableConfig()) | declared.tables
        try:
            self._checkpoints = read_checkpoints(project)
        except ConfigError as error:
            self._checkpoints = {}
            self.found.append(LintProblem.from_message(f"{FOLDER}/", str(error)))
        self.suites: list[tuple[TableName, str, Suite]] = []
        self.reads: dict[Place, frozenset[TableName]] = {}
        """The tables behind each query that parses."""
        self._check_unread_files()
        self._check_suites()
        self._check_tables()
        self._check_reports()
        self._check_policy()
        self._check_alerts()
        self._check_checkpoints()

    @property
    def problems(self) -> list[LintProblem]:
        found = dict.fromkeys([*(problem for config in self._configs for problem in config.problems), *self.found])
        return sorted(found, key=lambda problem: (problem.file, problem.line or 0))

    @property
    def file_count(self) -> int:
        present = [config.label for config in self._configs if config.value is not None]
        present += [file.label for file in self._checkpoints.values()]
        return len({*present, *(label for _, label, _ in self.suites), *(problem.file for problem in self.problems)})

    def flag_no_suite(self, report: str, table: TableName) -> None:
        files = [file for file in self.folder.of(table) if file.label != self.tables.label and not file.advisory]
        if not files and not (self.tables.value or Tables()).checked_as(table):
            cause = f"{table} has no suite, so the gate can never open. Add suites/{table}.json."
            self.reports.flag(("reports", report), cause)

    def _with_dbt(self, settings: ConfigFile[Settings]) -> Tables:
        try:
            if graph := self.folder.dbt:
                from karhutla_dq.client.lint.dbt import dbt_problems

                for cause in dbt_problems(self.project.root, graph, self.sources):
                    settings.flag(("dbt",), cause)
            return with_dbt_tables(self.tables.value, graph)
        except ConfigError as error:
            settings.flag(("dbt",), str(error))
            return self.tables.value or Tables()

    def _config(self, name: str, model: type[Any]) -> ConfigFile[Any]:
        self._configs.append(config := ConfigFile(self.project.root, name, model))
        return config

    def _check_unread_files(self) -> None:
        """Flags config files that nothing reads. A misnamed policy.yaml would silently leave the default policy on."""
        known = [Path(config.label).name for config in self._configs]
        for path in self._entries("config"):
            meant = path.is_dir() or any(ending in path.name.lower() for ending in _SETTINGS_ENDINGS)
            # Reading the file of the right name has already said so of a .yml.
            told = path.suffix == ".yml" and f"{path.stem}.yaml" in known and not path.with_suffix(".yaml").exists()
            near = did_you_mean(path.stem, (f"{name}/" for name in _FOLDERS)) if path.name not in known else ""
            near = near or did_you_mean(path.name, known) or did_you_mean(f"{path.name}.yaml", known)
            read = path.name in known or (path.name in _FOLDERS and path.is_dir())
            if not read and not told and (meant or (near and not path.suffix)):
                hint = near or f" The config files are: {', '.join(known)}."
                self.found.append(LintProblem(f"config/{path.name}", f"nothing reads this file.{hint}"))
        for name in known:
            if (self.project.root / name).is_file():
                self.found.append(LintProblem(name, f"nothing reads this file here. Move it to config/{name}."))

    def _check_suites(self) -> None:
        files = [(table, file) for table in self.folder.tables() for file in self.folder.of(table)]
        for table, file in [*files, *((None, file) for file in self.folder.misnamed())]:
            if file.problem and file.label != self.tables.label:  # that file is checked on its own
                self.found += _each_line(file.label, file.problem, file.line)
            elif file.suite and table:
                self.suites.append((table, file.label, file.suite))
                self.found += _query_problems(file.label, file.suite, table, self.sources)
        seen = {file.label for _, file in files} | {problem.file for problem in self.found}
        for entry in self._entries("suites"):
            for path in self._entries(f"suites/{entry.name}") if entry.is_dir() else [entry]:
                label = path.relative_to(self.project.root).as_posix()
                if path.is_file() and not seen & {label, f"suites/{entry.name}"} and path.suffix.lower() not in _NOTES:
                    self.found.append(LintProblem(label, "nothing reads this file: a suite's name ends in .json"))

    def _parse(self, config: ConfigFile[Any], place: Place, sql: str) -> frozenset[TableName]:
        try:
            self.reads[place] = read_select(self.sources, sql).tables
        except DataError as error:
            config.flag(place, _first_line(error))
        return self.reads.get(place, frozenset())

    def _check_tables(self) -> None:
        origins = (self.tables.value or Tables()).split_parents
        for table, config in self.declared.items():
            place = ("tables", str(table))
            if config.sql:
                origins[table] = self._parse(self.tables, (*place, "sql"), config.sql)
            elif config.built_from:
                origins[table] = frozenset(config.built_from)
            written = config.file or (config.duckdb.path if config.duckdb else "")
            if table.key[0] in self.elsewhere.sources and (written or config.sql or config.quarantine):
                cause = f"the warehouse writes nothing to {table.key[0]}, so it cannot load, build or split this table"
                self.tables.flag(place, cause)
            kind = config.read.file_type or type_by_ending(Path(written))
            if config.trailer and kind and kind not in WITH_TRAILER:
                cause = f"a trailer is the last line of a CSV file or a sheet, and this file is {kind}"
                self.tables.flag((*place, "trailer"), cause)
            # A variable, or the credentials for S3, may be set only where the loader runs.
            unset = any(name not in os.environ for name in re.findall(r"\$\{(\w+)\}", written))
            if written and not config.dated_files and not unset and not is_s3(expand_variables(written, "")):
                try:
                    locate(self.project, written, "")
                except (ConfigError, DataError) as error:
                    self.tables.flag((*place, "file" if config.file else "duckdb"), str(error).lstrip(": "))
        for circle in cut_circles(origins):
            cause = f"these tables are built from one another: {' > '.join(map(str, circle))}"
            self.tables.flag(("tables", str(circle[0])), cause)

    def _check_reports(self) -> None:
        roles = (self.policy.value or NO_POLICY).role_names
        for name, report in (self.reports.value or Reports()).reports.items():
            tables = {*report.requires}
            queries = queries_of(name, report)
            for place, sql in queries.items():
                tables |= self._parse(self.reports, place, sql)
            if queries.keys() <= self.reads.keys():
                used = [each for sql in report.queries for each in read_select(self.sources, sql).parameters]
                if cause := report.misused_parameter(used):
                    self.reports.flag(("reports", name), cause)
            # Any other name may be a view's, which only the warehouse knows.
            for table in sorted(tables & self.declared.keys()):
                self.flag_no_suite(name, table)
            for role in report.roles if self.policy.value or self.policy.is_valid else ():
                if role not in roles:
                    hint = did_you_mean(role, roles) or f" The roles are: {', '.join(roles)}."
                    self.reports.flag(("reports", name, "roles"), f"there is no role {role!r}.{hint}")

    def _check_alerts(self) -> None:
        """Flags alert rules that name an unknown table or checkpoint, since they would never fire."""
        for index, rule in enumerate(self.alerts.value.rules if self.alerts.value else ()):
            checkpoints, tables = self._checkpoints, {*self.declared, *self.folder.tables()}
            unknown = [
                ("checkpoint", name, list(checkpoints)) for name in rule.checkpoints or () if name not in checkpoints
            ]
            unknown += [("table", str(name), [*map(str, tables)]) for name in rule.tables or () if name not in tables]
            for kind, name, known in unknown:
                self.alerts.flag(
                    ("rules", index, f"{kind}s"), f"there is no {kind} {name!r}.{did_you_mean(name, known)}"
                )

    def _check_policy(self) -> None:
        policy = self.policy.value or Policy()
        if self.classification.value or self.classification.is_valid:
            for name, cause in policy.unknown_tags(self.classification.value or Classification()):
                self.policy.flag(("roles", name, "unmask"), cause)
        for name, role in policy.roles.items():
            for table, condition in role.row_filters.items():
                filled = re.sub(r"\{\{.*?\}\}", "NULL", condition)
                place = ("roles", name, "row_filters", str(table))
                self._parse(self.policy, place, f"SELECT 1 FROM {table.sql} WHERE ({filled}\n)")

    def _check_checkpoints(self) -> None:
        """Checks the names in checkpoints only once the other files are valid, so that no problem is listed twice."""
        others_are_sound = not self.problems
        for file in self._checkpoints.values():
            if file.checkpoint is None:
                self.found.append(LintProblem.from_message(file.label, str(file.problem), file.line))
            elif others_are_sound:
                problems = checkpoint_problems(self.project, file.checkpoint)
                self.found += [LintProblem(file.label, problem.partition("\n")[0]) for problem in problems]

    def _entries(self, label: str) -> list[Path]:
        return [Path(entry) for entry in visible_entries(self.project.root, label)]
