"""A project's folder. Every property reads its file as it is now, so a running server sees edits."""

from contextlib import suppress
from typing import TYPE_CHECKING

from karhutla_dq.config_files import Model, read_config
from karhutla_dq.errors import ConfigError
from karhutla_dq.formats.dbt.config import DbtTable
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.dbt import dbt_graph, with_dbt_tables
from karhutla_dq.project.folder import ProjectFolder
from karhutla_dq.project.reports import Report, Reports
from karhutla_dq.project.settings import Settings
from karhutla_dq.project.sources import SourceConfig, Sources
from karhutla_dq.project.suites import SuiteFolder
from karhutla_dq.project.tables import TableConfig, Tables

if TYPE_CHECKING:
    from karhutla_dq.formats.dbt.graph import DbtGraph

_NO_SETTINGS, _NO_TABLES, _NO_SOURCES = Settings.model_construct(), Tables(), Sources()


class Project(ProjectFolder):
    def config(self, name: str, model: type[Model]) -> Model | None:
        """config/<name>.yaml, or None if the project has no such file."""
        return read_config(self.root / f"config/{name}.yaml", model, f"config/{name}.yaml")

    @property
    def settings(self) -> Settings:
        return self.config("project", Settings) or _NO_SETTINGS

    @property
    def dbt(self) -> "DbtGraph | None":
        try:
            settings = self.settings
        except ConfigError:  # No suite can be read either, so every gate is closed, and says why.
            return None
        return dbt_graph(self.root, settings)

    @property
    def dbt_tables(self) -> dict[TableName, DbtTable]:
        """Empty too if the manifest cannot be read. Every gate is then closed, and says why."""
        with suppress(ConfigError):
            return graph.tables if (graph := self.dbt) else {}
        return {}

    def require_all_dbt_tests(self) -> None:
        """Raises ConfigError if dbt's files have a test that its manifest lacks."""
        if self.dbt_tables and (graph := self.dbt):
            from karhutla_dq.formats.dbt.edits import edit_since

            if edit := edit_since(graph.config.manifest_path(self.root), graph.manifest, adding_a_test=True):
                raise ConfigError(edit)

    @property
    def declared(self) -> Tables:
        """The tables of config/tables.yaml, and dbt's."""
        return with_dbt_tables(self.config("tables", Tables) or _NO_TABLES, self.dbt)

    @property
    def tables(self) -> dict[TableName, TableConfig]:
        return self.declared.tables

    @property
    def sources(self) -> dict[str, SourceConfig]:
        """The catalogs that lie on other engines, by their folded names."""
        return (self.config("sources", Sources) or _NO_SOURCES).databases

    @property
    def lakes(self) -> dict[str, SourceConfig]:
        """The Delta and Iceberg catalogs. Unlike `sources`, their tables are queried in the warehouse."""
        return (self.config("sources", Sources) or _NO_SOURCES).lakes

    @property
    def reports(self) -> dict[str, Report]:
        return (self.config("reports", Reports) or Reports()).reports

    def report(self, name: str) -> Report:
        reports = self.reports
        if name not in reports:
            raise ConfigError(f"config/reports.yaml has no report {name!r}.{did_you_mean(name, reports)}")
        return reports[name]

    @property
    def suites(self) -> SuiteFolder:
        return SuiteFolder(self.root, self.settings)
