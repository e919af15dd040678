"""Makes each table's dbt tests into one suite. The rest of this package is imported only if a project has dbt."""

import json
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.dbt.config import SUITE, DbtConfig
from karhutla_dq.formats.files import MAX_SUITE_BYTES
from karhutla_dq.formats.format import SuiteFormat
from karhutla_dq.formats.gx.rule import parse_rule
from karhutla_dq.names import DEFAULT_CATALOG, TableName
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite, SuiteFile

if TYPE_CHECKING:
    from karhutla_dq.formats.dbt.graph import DbtGraph


@dataclass(frozen=True, eq=False)
class DbtRule(Rule):
    """A rule whose arguments are SQL that nobody wrote by hand, so that a change is told by its description."""


class DbtSuite(Suite):
    prefixes_checks = True  # dagster-dbt has checks of its own under the tests' bare names


class DbtFormat(SuiteFormat):
    from_tables_yaml = True
    binds_valid_table = False  # Its SQL names the table that dbt tests.
    file_kind = "a dbt manifest"

    def tables(self) -> Iterable[TableName]:
        return list(graph.entries) if (graph := self.folder.dbt) else []

    def files_of(self, table: TableName) -> list[SuiteFile]:
        suite = _suites(graph).get(table) if (graph := self.folder.dbt) else None
        return [SuiteFile(f"config/project.yaml#{quote(str(table), safe='')}.{SUITE}", suite)] if suite else []

    @staticmethod
    def recognizes(content: bytes) -> bool:
        return b'"dbt_schema_version"' in content[:1000]

    def read_alone(self, content: bytes, label: str) -> dict[TableName | None, Suite]:
        from karhutla_dq.formats.dbt.graph import DbtGraph
        from karhutla_dq.formats.dbt.manifest import parse_manifest

        if len(content) > MAX_SUITE_BYTES:
            limit = f"{MAX_SUITE_BYTES // 2**20} MiB, the limit for a file by itself"
            raise SuiteError(f"{label} is larger than {limit}. Commit it, and compare two revisions")
        manifest, own = parse_manifest(content, label), self.folder.settings.dbt
        catalog = (own and own.catalog) or DEFAULT_CATALOG
        place = {"duckdb": label} if manifest.adapter == "duckdb" else {"catalog": catalog}
        config = DbtConfig.model_validate({"manifest": label} | place)
        return dict(_suites(DbtGraph(manifest, config)).items())

    @staticmethod
    def owns(rule_type: str) -> bool:
        return rule_type in ("dbt_test", "dbt_model")

    @staticmethod
    def read_rule(config: Any, custom: Container[str] = ()) -> Rule:
        from karhutla_dq.formats.dbt.checks import DbtModel, DbtTest

        return DbtRule(**vars(parse_rule(config, types={"dbt_test": DbtTest, "dbt_model": DbtModel})))


@lru_cache(maxsize=4)
def _suites(graph: "DbtGraph") -> dict[TableName, Suite]:
    suites: dict[TableName, Suite] = {}
    for table, entries in graph.entries.items():
        rules: dict[str, Rule] = {}
        for rule in map(DbtFormat.read_rule, entries):
            # dbt lets two tests share a name, as when they differ only in their config.
            names = (f"{rule.name}_{number}" if number > 1 else rule.name for number in range(1, len(entries) + 2))
            name = next(name for name in names if name not in rules)
            rules[name] = replace(rule, name=name, config=rule.config | {"meta": {"name": name}})
        text = json.dumps({"name": SUITE, "expectations": [rule.config for rule in rules.values()]}, indent=1)
        suites[table] = DbtSuite(SUITE, tuple(rules.values()), text)
    return suites
