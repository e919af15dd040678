"""Each table's suites, in every format. A broken file is listed with its problem, and never counts as a pass."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from karhutla_dq.config_files import read_config
from karhutla_dq.errors import ConfigError
from karhutla_dq.formats.declared.format import TABLES
from karhutla_dq.formats.format import SuiteFormat
from karhutla_dq.formats.registry import FORMATS
from karhutla_dq.names import TableName
from karhutla_dq.project.dbt import dbt_graph, with_dbt_tables
from karhutla_dq.project.settings import Settings
from karhutla_dq.project.sources import SourceConfig, Sources
from karhutla_dq.project.tables import Tables
from karhutla_dq.rules.quarantine import ADDED
from karhutla_dq.rules.suite import SuiteFile

if TYPE_CHECKING:
    from karhutla_dq.formats.dbt.graph import DbtGraph

_SOURCES = "config/sources.yaml"


class SuiteFolder:
    """A project's suites as they are when first asked. Files are parsed again only when their bytes change."""

    def __init__(self, root: Path, settings: Settings) -> None:
        self.root = root
        self.settings = settings
        formats = [each(self) for each in FORMATS]
        self._written = [each for each in formats if not each.from_tables_yaml]
        self._generated = [each for each in formats if each.from_tables_yaml]

    @cached_property
    def dbt(self) -> "DbtGraph | None":
        return dbt_graph(self.root, self.settings)

    @cached_property
    def declared(self) -> Tables:
        return with_dbt_tables(read_config(self.root / TABLES, Tables, TABLES), self.dbt)

    @cached_property
    def sources(self) -> dict[str, SourceConfig]:
        return (read_config(self.root / _SOURCES, Sources, _SOURCES) or Sources()).sources

    def tables(self) -> list[TableName]:
        """The tables that have a suite."""
        tables = {table for each in self._written for table in each.tables()}
        with suppress(ConfigError):  # `of` reports a broken tables.yaml for every table
            tables.update(table for each in self._generated for table in each.tables())
        return sorted(tables)

    def misnamed(self) -> list[SuiteFile]:
        """The files whose table cannot be told."""
        return [file for each in self._written for file in each.misnamed()]

    def of(self, table: TableName) -> list[SuiteFile]:
        """The table's suites. The valid table of a split also has those of its source."""
        files, generated = _files_of(table, self._written), []
        try:
            if source := self.declared.checked_as(table):
                files += [_inherited(file) for file in _files_of(source, self._written) if file not in files]
                generated += _files_of(source, [each for each in self._generated if each.binds_valid_table])
            generated += _files_of(table, self._generated)
        except ConfigError as error:
            # Its foreign keys and its quarantine are not known.
            files.append(SuiteFile(TABLES, problem=str(error)))
        return _flag_repeated_names(files, generated)


def _files_of(table: TableName, formats: list[SuiteFormat]) -> list[SuiteFile]:
    return [file for each in formats for file in each.files_of(table)]


def _inherited(file: SuiteFile) -> SuiteFile:
    return replace(file, suite=file.suite and replace(file.suite, ignored=ADDED))


def _flag_repeated_names(written: list[SuiteFile], generated: list[SuiteFile]) -> list[SuiteFile]:
    """Flags a suite or a generated rule whose name is taken: a quarantined row lists its failed rules by name."""
    files: list[SuiteFile] = []
    suites: dict[str, str] = {}
    rules: dict[str, str] = {}
    for file in (*written, *generated):
        problem = None
        if file.suite and suites.setdefault(file.suite.name, file.label) != file.label:
            problem = f"{file.label}: {suites[file.suite.name]} is also named {file.suite.name!r}: rename one"
        for rule in file.suite.rules if file.suite and generated else ():
            if rules.setdefault(rule.name, file.label) != file.label and file in generated:
                problem = f"{file.label}: {rules[rule.name]} also has a rule named {rule.name!r}: rename one"
        files.append(replace(file, suite=None, problem=problem) if problem else file)
    return files
