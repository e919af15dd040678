"""Tells whether a seed's table holds what its CSV file holds. `dbt run` does not load a seed that was corrected."""

from pathlib import Path

import duckdb

from karhutla_dq.backends.source import QueryError, query_errors
from karhutla_dq.errors import DataError
from karhutla_dq.formats.dbt.config import Seed, dbt_folder_of
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.project.project import Project
from karhutla_dq.readers.scratch import literal, scratch_database


def require_loaded_seed(project: Project, table: TableName) -> None:
    """Compares a seed that lies on PostgreSQL, and does nothing for any other table. On DuckDB its load compares it."""
    found = project.dbt_tables.get(table)
    if not (found and found.seed and (dbt := project.settings.dbt) and table.key[0] in project.sources):
        return
    if (folder := dbt_folder_of(dbt.manifest_path(project.root))) is None:
        return
    from karhutla_dq.backends.open import open_catalog

    with open_catalog(table.key[0], project.sources[table.key[0]]) as source, scratch_database() as (database, _):
        try:
            stored = source.require(table.parts)
            # PostgreSQL respells jsonb, so its text is not the file's.
            columns = {quote(name): each for name, each in stored.columns.items() if each.native != "jsonb"}
            texts = [f"CAST({each.value} AS text) AS {name}" for name, each in columns.items()]
            typed = [f"TRY_CAST({name} AS {each.type}) AS {name}" for name, each in columns.items()]
            with query_errors():
                rows = source.stream(f"SELECT {', '.join(['1 AS karhutla_row', *texts])} FROM {stored.sql}").read_all()
            database.register("texts", rows)
            database.execute(f"CREATE TABLE seed AS SELECT {', '.join(['karhutla_row', *typed])} FROM texts")
            require_same_rows(database, "seed", found.seed, folder)
        except (QueryError, duckdb.Error) as error:
            raise DataError(f"dbt's {found.node_id} cannot be compared with {found.seed.file}: {error}") from None


def require_same_rows(database: duckdb.DuckDBPyConnection, stored: str, seed: Seed, folder: Path) -> None:
    """`folder` is dbt's. A file that is not there is not compared, and nor is a column that only dbt can parse."""
    if not (path := folder / seed.file).is_file():
        return
    # dbt and DuckDB take slightly different spellings for NULL.
    text = "CASE WHEN lower(trim({0})) NOT IN ('', 'null') THEN trim({0}) END".format
    options = f"header = true, all_varchar = true, delim = {literal(seed.delimiter)}, hive_partitioning = false"
    file = f"read_csv({literal(path)}, {options})"
    written = {fold(name) for name in database.sql(f"FROM {file}").columns}
    ours, theirs = ["1"], ["1"]
    for name, kind, *_ in database.execute(f"DESCRIBE {stored}").fetchall():
        cell = text(quote(name))
        typed = f"TRY_CAST({cell} AS {kind})"
        unread = f"FROM {file} WHERE {cell} IS NOT NULL AND {typed} IS NULL LIMIT 1"
        if fold(name) in written and not database.execute(unread).fetchall():
            ours.append(cell if kind == "VARCHAR" else quote(name))
            theirs.append(typed)
    one, other = f"SELECT {', '.join(ours)} FROM {stored}", f"SELECT {', '.join(theirs)} FROM {file}"
    if database.execute(f"({one} EXCEPT ALL {other}) UNION ALL ({other} EXCEPT ALL {one}) LIMIT 1").fetchall():
        remedy = "Run `dbt seed --full-refresh`. If a hook changes it, list it under not_reproducible"
        raise DataError(f"dbt's table does not hold the rows of {seed.file}. {remedy}")
