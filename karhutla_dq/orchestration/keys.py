"""Dagster's names for tables, reports and rules. It takes only letters, digits and underscores."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project

_ODD = r"[^a-z0-9_]"
# Dagster joins a key's parts with two underscores, so only the last part may hold any that could pass for the join.
_ODD_BEFORE_JOIN = rf"{_ODD}|^_|_$|_(?=_)"


def _escape(text: str, odd: str = _ODD) -> str:
    """Percent-encodes with X in place of %. It can be undone, so two names never collide."""
    return re.sub(odd, lambda match: "".join(f"X{byte:02X}" for byte in match[0].encode(errors="surrogatepass")), text)


def own_key(tenant: str | None, key: dg.AssetKey) -> dg.AssetKey:
    """Puts the tenant's name before the key, if there is a tenant."""
    return key.with_prefix(tenant) if tenant else key


def table_key(table: TableName | str, tenant: str | None = None) -> dg.AssetKey:
    """`warehouse.main.flights` is the asset `warehouse/main/flights`, after the project's tenant if it has one."""
    catalog, schema, name = (TableName.parse(table) if isinstance(table, str) else table).key
    parts = [_escape(catalog, _ODD_BEFORE_JOIN), _escape(schema, _ODD_BEFORE_JOIN), _escape(name)]
    return own_key(tenant, dg.AssetKey(parts))


_dbt_assets: dict[Path, Mapping[TableName, dg.AssetKey]] = {}
"""By project. Each process of a code location builds its definitions, and so fills this in, before it runs a step."""


def use_dbt_assets(project: Project, keys: Mapping[TableName, dg.AssetKey]) -> None:
    _dbt_assets[project.root] = keys


class TableKeys:
    """One project's keys. dbt's tables have those that dagster-dbt gives them, so that each has one history."""

    def __init__(self, project: Project, tenant: str | None) -> None:
        self._tenant = tenant
        tables = project.dbt_tables
        shared = Counter(table.asset_key for table in tables.values())
        self._of_dbt = {
            name: own_key(tenant, dg.AssetKey(table.asset_key))
            for name, table in tables.items()
            if shared[table.asset_key] == 1 and table.asset_key[0] not in ("reports", "broken")
        } | dict(_dbt_assets.get(project.root, {}))

    def of(self, table: TableName) -> dg.AssetKey:
        return self._of_dbt.get(table) or table_key(table, self._tenant)

    def table(self, key: dg.AssetKey) -> TableName:
        return next((name for name, own in self._of_dbt.items() if own == key), None) or table_of(key)


def table_of(key: dg.AssetKey) -> TableName:
    if len(key.path) in (3, 4):
        table = TableName(*(unquote(part.replace("X", "%")) for part in key.path[-3:]))
        if table_key(table, *key.path[:-3]) == key:
            return table
    raise ConfigError(
        f"The asset {key.to_user_string()} is not a warehouse table. "
        f"To make it one, give it key=table_key({str(TableName.qualify(key.path[-1]))!r})"
    )


def report_key(name: str, tenant: str | None = None) -> dg.AssetKey:
    return own_key(tenant, dg.AssetKey(["reports", name]))


def file_key(label: str, tenant: str | None = None) -> dg.AssetKey:
    return own_key(tenant, dg.AssetKey(["broken", _escape(label, r"[^A-Za-z0-9_.-]|X")]))


def op_name(verb: str, key: dg.AssetKey) -> str:
    return "__".join([verb, *(_escape(part, r"[^A-Za-z0-9_]|X(?=[0-9A-F]{2})") for part in key.path)])
