"""Copies the tables of dbt on DuckDB into the warehouse, and tells when a copy is out of date."""

import hashlib
from contextlib import closing, suppress
from pathlib import Path

import duckdb

from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.formats.dbt.config import DbtTable, dbt_folder_of
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder
from karhutla_dq.protocol.origins import LoadedFile

VIEW = "karhutla_dbt_table"
_STORED = """
SELECT count(*) FROM duckdb_tables()
WHERE database_name = current_database() AND lower(format('"{}"."{}"', schema_name, table_name)) = lower(?)
"""


def expose(staging: duckdb.DuckDBPyConnection, path: Path, project: Project, table: DbtTable) -> LoadedFile:
    """Makes the table readable as VIEW. Gives its file, with a fingerprint of the table as the version."""
    # dbt reads the sources that are files from its own folder.
    dbt, stamp = project.settings.dbt, _stamp(path)
    folder = (dbt and dbt_folder_of(dbt.manifest_path(project.root))) or path.parent
    try:
        staging.execute("SET file_search_path = ?", [str(folder)])
        staging.execute(f"CREATE OR REPLACE TEMP VIEW {VIEW} AS SELECT * FROM {table.relation}")
        columns = [row[:2] for row in staging.execute(f"DESCRIBE {VIEW}").fetchall()]
        rows = staging.execute(f"SELECT count(*), sum(hash({VIEW})) FROM {VIEW}").fetchall()
        is_stored = staging.execute(_STORED, [table.relation]).fetchall() == [(1,)]
    except duckdb.CatalogException as error:
        cause = str(error).splitlines()[0]
        raise DataError(f"dbt's {table.node_id} is not in {path.name}. Build it with dbt first. {cause}") from None
    except duckdb.Error as error:
        raise DataError(f"dbt's {table.node_id} cannot be read in {path.name}: {error}") from None
    version = _digest((columns, rows))
    if is_stored:  # A view may read the clock or another file, and so change by itself.
        with suppress(OSError, ConfigError):
            _note(project, table).write_text(f"{stamp} {version}")
    return LoadedFile(name=path.name, size=path.stat().st_size, version=version)


def version_of(path: Path, project: Project, table: DbtTable) -> str | None:
    """Reads no row unless the file was written. None if it cannot be read now: a load then waits, or says why."""
    with suppress(OSError, ValueError, ConfigError):
        stamp, version = _note(project, table).read_text().split()
        if stamp == _stamp(path):
            return version
    with suppress(duckdb.Error, DataError, OSError), closing(duckdb.connect(path, read_only=True)) as staging:
        return expose(staging, path, project, table).version
    return None


def _note(project: Project, table: DbtTable) -> Path:
    """Where the table's latest fingerprint is kept, with the file's stamp at that time. Losing it costs only time."""
    return private_folder(project, "dbt") / _digest(table.relation)


def _stamp(path: Path) -> str:
    """It changes with each write to the database or to its write-ahead log."""
    files = (file.stat() for file in (path, Path(f"{path.resolve()}.wal")) if file.exists())
    return _digest([(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in files])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
