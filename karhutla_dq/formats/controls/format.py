"""Makes a table's `controls` into one suite. The rule types are imported only if a project has a control."""

import json
from collections.abc import Container, Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from karhutla_dq.formats.controls.config import SUITE
from karhutla_dq.formats.declared.format import TABLES
from karhutla_dq.formats.format import SuiteFormat
from karhutla_dq.formats.gx.rule import parse_rule
from karhutla_dq.names import TableName
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite, SuiteFile


class ControlsFormat(SuiteFormat):
    from_tables_yaml = True
    # A table with some rows set aside cannot agree with the books. The gate holds its source to the controls.
    binds_valid_table = False

    def tables(self) -> Iterable[TableName]:
        return [table for table, config in self.folder.declared.tables.items() if config.controls]

    def files_of(self, table: TableName) -> list[SuiteFile]:
        declared = self.folder.declared
        if table not in declared.tables or not (config := declared.config_of(table)).controls:
            return []
        calendar: dict[str, Any] = {"timezone": self.folder.settings.timezone.key}
        if partition := config.partition:
            calendar |= {"partition": partition.column, "grain": partition.by}
        entries = [
            {
                "type": kind,
                "kwargs": written.model_dump(by_alias=True, exclude_defaults=True)
                | ({} if kind == "reconcile" else calendar),
                "meta": {"name": name},
                "severity": control.severity,
            }
            for name, control in config.controls.items()
            for kind, written in control.kinds.items()
        ]
        suite = _suite(json.dumps({"name": SUITE, "expectations": entries}, indent=1))
        return [SuiteFile(f"{TABLES}#{quote(str(table), safe='')}.{SUITE}", suite, advisory=not suite.critical)]

    @staticmethod
    def owns(rule_type: str) -> bool:
        return rule_type in ("reconcile", "movement", "usual")

    @staticmethod
    def read_rule(config: Any, custom: Container[str] = ()) -> Rule:
        from karhutla_dq.formats.controls.movement import Movement
        from karhutla_dq.formats.controls.reconcile import Reconcile
        from karhutla_dq.formats.controls.usual import Usual

        return parse_rule(config, types={"reconcile": Reconcile, "movement": Movement, "usual": Usual})


@lru_cache(maxsize=2048)
def _suite(text: str) -> Suite:
    return Suite(SUITE, tuple(map(ControlsFormat.read_rule, json.loads(text)["expectations"])), text)
