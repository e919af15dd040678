"""Makes suites from the `references` and `quarantine` keys of config/tables.yaml."""

import json
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.format import SuiteFormat
from karhutla_dq.formats.gx.rule import parse_rule
from karhutla_dq.names import TableName
from karhutla_dq.rules.check import Check
from karhutla_dq.rules.quarantine import SPLIT_SUITE, QuarantineRate, SplitIsExact
from karhutla_dq.rules.references import ForeignKey
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite, SuiteFile
from karhutla_dq.strict import explain

TABLES = "config/tables.yaml"

# No suite file can name these types.
_TYPES: dict[str, type[Check]] = {
    "foreign_key": ForeignKey,
    "split_is_exact": SplitIsExact,
    "quarantine_rate": QuarantineRate,
}


class DeclaredFormat(SuiteFormat):
    from_tables_yaml = True

    def tables(self) -> Iterable[TableName]:
        declared = self.folder.declared
        with_keys = [table for table, config in declared.tables.items() if config.references]
        return [*with_keys, *filter(declared.checked_as, declared.split_from)]

    def files_of(self, table: TableName) -> list[SuiteFile]:
        place = f"{TABLES}#{quote(str(table), safe='')}"
        return [SuiteFile(f"{place}.{suite.name}", suite) for suite in self._suites(table)]

    @staticmethod
    def owns(rule_type: str) -> bool:
        return rule_type in _TYPES

    @staticmethod
    def read_rule(config: Any, custom: Container[str]) -> Rule:
        return parse_rule(config, types=_TYPES)

    def _suites(self, table: TableName) -> Iterator[Suite]:
        declared, zone = self.folder.declared, self.folder.settings.timezone
        if (config := declared.tables.get(table)) and config.references:
            keys = [
                _entry("foreign_key", name, key.severity, column_list=key.columns, table=str(key.table), to=key.targets)
                for name, key in config.references.items()
            ]
            yield _suite(json.dumps({"name": "references", "expectations": keys}, indent=1))
        source = declared.checked_as(table)
        if source and (split := declared.tables[source]).quarantine:
            days = {"partition": split.partition and split.partition.column, "timezone": zone.key}
            amounts = split.quarantine.amounts
            limits = {"max_value": split.quarantine.max_rate, "amounts": "decimals" if amounts is None else amounts}
            rules = [
                _entry("split_is_exact", "split_is_exact", "critical", source=str(source)),
                _entry("quarantine_rate", "quarantine_rate", "critical", source=str(source), **limits, **days),
            ]
            yield _suite(json.dumps({"name": SPLIT_SUITE, "expectations": rules}, indent=1))


def _entry(kind: str, name: str, severity: str, **arguments: Any) -> dict[str, Any]:
    return {"type": kind, "kwargs": arguments, "meta": {"name": name}, "severity": severity}


@lru_cache(maxsize=2048)
def _suite(text: str) -> Suite:
    written = json.loads(text)
    try:
        return Suite(written["name"], tuple(parse_rule(each, types=_TYPES) for each in written["expectations"]), text)
    except ValueError as error:
        raise SuiteError(explain(error)) from None
