"""config/checks/: Koality configs, each as one suite for every table that it checks."""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from karhutla_dq.errors import ConfigError, SuiteError
from karhutla_dq.formats.koality.columns import name_parts
from karhutla_dq.formats.koality.config import BrokenConfig, read_config, suite_of
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, TableName, fold
from karhutla_dq.project.files import parse_yaml
from karhutla_dq.rules.suite import Suite


def parse_checks(content: bytes, label: str) -> Any:
    return parse_yaml(content, label, as_typed=True)


def suites_of_config(
    content: bytes, label: str, path: Path, zone: ZoneInfo, catalogs: frozenset[str]
) -> dict[TableName | None, Suite | str]:
    """Each table's suite, or what is wrong. Under None, a problem that could concern any table."""
    try:
        text = content.decode("utf-8-sig")
        config = read_config(parse_checks(content, label), label)
    except UnicodeDecodeError:
        return {None: f"{label}: it is not in UTF-8: save it in that encoding"}
    except BrokenConfig as broken:
        try:
            tables = [_locate(name, broken.accessor, catalogs) for name in broken.tables or ()]
        except ConfigError:
            tables = []
        return dict.fromkeys(tables, str(broken)) if tables else {None: str(broken)}
    except (ConfigError, SuiteError) as error:
        return {None: str(error)}

    def locate(name: str) -> TableName:
        return _locate(name, config.database_accessor, catalogs)

    today, rules = datetime.now(UTC).astimezone(zone).date(), defaultdict(list)
    for entry in config.entries:
        rules[locate(entry.check.table)].append(entry.rule(locate, today, zone))
    name = label.removeprefix("config/").rpartition(".")[0]
    return {table: suite_of(name, own, text, path) for table, own in rules.items()}


def _locate(name: str, accessor: str, catalogs: frozenset[str]) -> TableName:
    """An accessor that is none of the project's catalogs was an alias in `database_setup`, which never runs here."""
    parts, alias = name_parts(name), fold(accessor)
    if len(parts) > 1 and fold(parts[0]) in (alias, DEFAULT_CATALOG):
        alias, parts = fold(parts[0]), parts[1:]
    if len(parts) > 2:
        return TableName.qualify(*parts)
    return TableName(alias if alias in catalogs else DEFAULT_CATALOG, *(DEFAULT_SCHEMA, *parts)[-2:])
