"""The suites that config/tables.yaml stands for: a table's foreign keys, and the rules on its split."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, Self
from zoneinfo import ZoneInfo

from karhutla_dq.names import TableName
from karhutla_dq.project.tables import Tables
from karhutla_dq.rules.quarantine import SPLIT_SUITE
from karhutla_dq.rules.suite import Suite, read_rule


@dataclass(frozen=True, eq=False)
class GeneratedSuite(Suite):
    def at(self, now: datetime | None = None, parameters: Mapping[str, Any] | None = None) -> Self:
        return self

    def place_of(self, index: int) -> str:
        return self.rules[index].name


def generated_suites(table: TableName, declared: Tables, zone: ZoneInfo) -> Iterator[Suite]:
    if (config := declared.tables.get(table)) and config.references:
        keys = [
            _entry("foreign_key", name, key.severity, column_list=key.columns, table=str(key.table), to=key.targets)
            for name, key in config.references.items()
        ]
        yield _suite(json.dumps({"name": "references", "expectations": keys}, indent=1))
    source = declared.checked_as(table)
    if source and (split := declared.tables[source]).quarantine:
        days = {"partition": split.partition and split.partition.column, "timezone": zone.key}
        limit = split.quarantine.max_rate
        rules = [
            _entry("split_is_exact", "split_is_exact", "critical", source=str(source)),
            _entry("quarantine_rate", "quarantine_rate", "critical", source=str(source), max_value=limit, **days),
        ]
        yield _suite(json.dumps({"name": SPLIT_SUITE, "expectations": rules}, indent=1))


def _entry(kind: str, name: str, severity: str, **arguments: Any) -> dict[str, Any]:
    return {"type": kind, "kwargs": arguments, "meta": {"name": name}, "severity": severity}


@lru_cache(maxsize=2048)
def _suite(text: str) -> Suite:
    written = json.loads(text)
    return GeneratedSuite(written["name"], tuple(map(read_rule, written["expectations"])), text)
