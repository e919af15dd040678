"""Adds a dbt project's tables to those of config/tables.yaml."""

from pathlib import Path
from typing import TYPE_CHECKING

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.settings import Settings
from karhutla_dq.project.tables import StagingTable, TableConfig, Tables

if TYPE_CHECKING:
    from karhutla_dq.formats.dbt.graph import DbtGraph

_merged: list[tuple[Tables | None, "DbtGraph", Tables]] = []
"""The latest results. Both inputs are cached by their files, so the same objects come back until one is edited."""


def dbt_graph(root: Path, settings: Settings) -> "DbtGraph | None":
    if settings.dbt is None:
        return None
    from karhutla_dq.formats.dbt.graph import read_graph

    return read_graph(root, settings.dbt)


def with_dbt_tables(written: Tables | None, graph: "DbtGraph | None") -> Tables:
    if graph is None:
        return written or Tables()
    for earlier, of_graph, merged in list(_merged):
        if earlier is written and of_graph is graph:
            return merged
    tables = dict(written.tables) if written else {}
    for name, table in graph.tables.items():
        own = tables.get(name) or TableConfig()
        if not own.external or own.as_built:
            keys = "file, sql, duckdb or as_built"
            raise ConfigError(f"config/tables.yaml: {name} is dbt's {table.node_id}, and so takes no {keys}")
        tables[name] = own.model_copy(
            update={
                "description": own.description or table.description or None,
                "built_from": tuple(dict.fromkeys([*table.built_from, *own.built_from])),
                "duckdb": graph.config.duckdb and StagingTable(path=graph.config.duckdb, table=table.relation),
            }
        ).of_dbt(table)
    merged = Tables.model_construct(tables=tables)
    for name in sorted(merged.split_from.keys() & graph.tables.keys()):
        raise ConfigError(f"config/tables.yaml: the quarantine of {merged.split_from[name]} would replace dbt's {name}")
    _merged[:] = [(written, graph, merged), *_merged[:3]]
    return merged
