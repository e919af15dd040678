"""Tells whether a seed's table holds what its CSV file holds. `dbt run` does not load a seed that was corrected."""

from pathlib import Path

import duckdb

from karhutla_dq.errors import DataError
from karhutla_dq.formats.dbt.config import Seed
from karhutla_dq.names import fold, quote
from karhutla_dq.readers.scratch import literal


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
