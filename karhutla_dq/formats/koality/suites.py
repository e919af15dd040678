"""Turns a Koality config into one suite for each table that it checks."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from karhutla_dq.config_files import line_of, parse_yaml
from karhutla_dq.errors import ConfigError, SuiteError
from karhutla_dq.formats.koality.columns import name_parts
from karhutla_dq.formats.koality.config import BrokenConfig, parse_config, suite_of
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, TableName, fold
from karhutla_dq.rules.suite import SuiteFile


def parse_checks(content: bytes, label: str) -> Any:
    return parse_yaml(content, label, as_typed=True)


@lru_cache(maxsize=256)
def suites_of_config(
    content: bytes, label: str, path: Path, zone: ZoneInfo, catalogs: frozenset[str]
) -> dict[TableName | None, SuiteFile]:
    """Each table's suite or problem. A problem that could concern any table is under None."""
    try:
        text = content.decode("utf-8-sig")
        config = parse_config(parse_checks(content, label), label)
    except UnicodeDecodeError:
        return {None: SuiteFile(label, problem=f"{label}: it is not in UTF-8: save it in that encoding")}
    except BrokenConfig as broken:
        try:
            tables = [_locate(name, broken.accessor, catalogs) for name in broken.tables or ()]
        except ConfigError:
            tables = []
        file = SuiteFile(label, problem=str(broken))
        return dict.fromkeys(tables, file) if tables else {None: file}
    except (ConfigError, SuiteError) as error:
        return {None: SuiteFile(label, problem=str(error), line=line_of(error))}

    def locate(name: str) -> TableName:
        return _locate(name, config.database_accessor, catalogs)

    today, rules = datetime.now(UTC).astimezone(zone).date(), defaultdict(list)
    for entry in config.entries:
        rules[locate(entry.check.table)].append(entry.rule(locate, today, zone))
    name = label.removeprefix("config/").rpartition(".")[0]
    return {table: SuiteFile(label, suite_of(name, own, text, path)) for table, own in rules.items()}


def _locate(name: str, accessor: str, catalogs: frozenset[str]) -> TableName:
    """A table's full name. A project never runs `database_setup`, so an unknown accessor means the default catalog."""
    parts, alias = name_parts(name), fold(accessor)
    if len(parts) > 1 and fold(parts[0]) in (alias, DEFAULT_CATALOG):
        alias, parts = fold(parts[0]), parts[1:]
    if len(parts) > 2:
        return TableName.qualify(*parts)
    return TableName(alias if alias in catalogs else DEFAULT_CATALOG, *(DEFAULT_SCHEMA, *parts)[-2:])
