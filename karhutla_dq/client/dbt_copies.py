"""Copies the tables of dbt on DuckDB into the warehouse, and tells when a copy is out of date."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import duckdb

from karhutla_dq.client.dbt_seeds import require_same_rows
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
_CELLS = """
SELECT lower(format('"{}"."{}"', schema_name, table_name)), estimated_size * column_count FROM duckdb_tables()
WHERE database_name = current_database()
"""
_MOST_HELD_BYTES = 128 * 2**20  # An open database keeps in memory what has been read of it.
_stamps_when_held: dict[Path, str] = {}


@contextmanager
def held_open(path: Path) -> Iterator[dict[str, int]]:
    """Keeps a small database open, since opening it costs more than copying a short table. dbt cannot write meanwhile.

    Gives the number of cells in each of its stored tables, by relation. It gives none if the file is not held.
    """
    cells: dict[str, int] = {}
    with ExitStack() as held:
        with suppress(duckdb.Error, OSError):  # Each load then waits, or says why.
            if path.stat().st_size <= _MOST_HELD_BYTES:
                stamp = _stamp(path)
                database = held.enter_context(closing(duckdb.connect(path, read_only=True)))
                _stamps_when_held[path] = stamp
                held.callback(_stamps_when_held.pop, path, None)
                cells = dict(database.execute(_CELLS).fetchall())
        yield cells


def expose(staging: duckdb.DuckDBPyConnection, path: Path, project: Project, table: DbtTable) -> LoadedFile:
    """Makes the table readable as VIEW. Gives its file, with a fingerprint of the table as the version."""
    # If a file that is held open is replaced, the rows are still those of the old one.
    dbt, stamp = project.settings.dbt, _stamps_when_held.get(path) or _stamp(path)
    # dbt reads the sources that are files from its own folder.
    folder = (dbt and dbt_folder_of(dbt.manifest_path(project.root))) or path.parent
    try:
        staging.execute("SET file_search_path = ?", [str(folder)])
        staging.execute(f"CREATE OR REPLACE TEMP VIEW {VIEW} AS SELECT * FROM {table.relation}")
        columns = [row[:2] for row in staging.execute(f"DESCRIBE {VIEW}").fetchall()]
        rows = staging.execute(f"SELECT count(*), sum(hash({VIEW})) FROM {VIEW}").fetchall()
        is_stored = staging.execute(_STORED, [table.relation]).fetchall() == [(1,)]
        if table.seed:
            require_same_rows(staging, VIEW, table.seed, folder)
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
        if stamp == _stamp(path) and not table.seed:  # A seed's file may have been edited.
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
