"""Reads a lake table again, at the version that a report stood on."""

import duckdb

from karhutla_dq.backends.lake.store import StoreError
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.reperformance import ReperformedStep
from karhutla_dq.warehouse.reperformance.record import KeptTable


def read_again(project: Project, connection: duckdb.DuckDBPyConnection, kept: KeptTable) -> ReperformedStep:
    """Fills the table, which exists and is empty. The step says which version was read, or why it could not be."""
    from karhutla_dq.backends.lake.open import open_named
    from karhutla_dq.backends.lake.scan import copy_rows

    assert kept.lake
    name, version = str(kept.table), kept.lake.version
    try:
        if not (config := project.lakes.get(catalog := kept.table.key[0])):
            raise ConfigError(f"config/sources.yaml no longer has the lake {catalog}")
        # The latest version first, since a table that was made again may have that version too, or lack it.
        latest = open_named(project.root, config, kept.table)
        if not latest or latest[1].id != kept.lake.table_id:
            raise StoreError(f"Version {version} is gone: the table was dropped, or made again")
        copy_rows(connection, latest[1].at(version), f"INSERT INTO {kept.table.sql} SELECT *")
    except (StoreError, ConfigError) as error:
        return ReperformedStep(kind="table", name=name, outcome="not_performed", detail=error.public)
    return ReperformedStep(
        kind="table", name=name, outcome="agrees", detail=f"version {version} was read from the lake"
    )
