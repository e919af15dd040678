"""Copies the tables of dbt on DuckDB into the warehouse, and tells when a copy is out of date."""

import hashlib
from contextlib import closing
from pathlib import Path

import duckdb

from karhutla_dq.errors import DataError
from karhutla_dq.formats.dbt.config import DbtTable, dbt_folder_of
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.origins import LoadedFile

VIEW = "karhutla_dbt_table"


def expose(staging: duckdb.DuckDBPyConnection, path: Path, project: Project, table: DbtTable) -> LoadedFile:
    """Makes the table readable as VIEW. Gives its file, with a fingerprint of the table as the version."""
    # dbt reads the sources that are files from its own folder.
    dbt = project.settings.dbt
    folder = (dbt and dbt_folder_of(dbt.manifest_path(project.root))) or path.parent
    try:
        staging.execute("SET file_search_path = ?", [str(folder)])
        staging.execute(f"CREATE OR REPLACE TEMP VIEW {VIEW} AS SELECT * FROM {table.relation}")
        columns = [row[:2] for row in staging.execute(f"DESCRIBE {VIEW}").fetchall()]
        rows = staging.execute(f"SELECT count(*), sum(hash({VIEW})) FROM {VIEW}").fetchall()
    except duckdb.CatalogException as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"dbt's {table.node_id} is not in {path.name}. Build it with dbt first. {cause}") from None
    except duckdb.Error as error:
        raise DataError(f"dbt's {table.node_id} cannot be read in {path.name}: {error}") from None
    version = hashlib.sha256(repr((columns, rows)).encode()).hexdigest()[:32]
    return LoadedFile(name=path.name, size=path.stat().st_size, version=version)


def version_of(path: Path, project: Project, table: DbtTable) -> str | None:
    """None if it cannot be read at once. A load then waits, or says why."""
    try:
        with closing(duckdb.connect(path, read_only=True)) as staging:
            return expose(staging, path, project, table).version
    except (duckdb.Error, DataError, OSError):
        return None
