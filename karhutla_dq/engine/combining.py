"""Runs a query whose parts may lie in different catalogs. Each part runs where it lies, and only its result moves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import QueryError, Source, query_errors
from karhutla_dq.names import TableName
from karhutla_dq.rules.surroundings import Combined, GivenRows, Part
from karhutla_dq.sql.nodes import Name, Sql, joined


@contextmanager
def gathered(query: Combined, source_of: Callable[[TableName | None], Source]) -> Iterator[tuple[Source, Sql]]:
    """A source that has the rows of all the parts, and the query as it runs there. Raises QueryError."""
    selects = [(part, source_of(part.table)) for part in query.parts if isinstance(part, Part)]
    for part, source in selects:
        for statement in part.written_by_user:
            source.admit(statement)
    if len(selects) == len(query.parts) and all(source.is_duckdb and source is selects[0][1] for _, source in selects):
        named = joined(", ", (Sql("{} AS ({})", Name(part.name), part.select) for part, _ in selects))
        yield selects[0][1], Sql("WITH {} {}", named, query.select)
        return

    import duckdb
    import pyarrow as pa

    from karhutla_dq.readers.scratch import scratch_database

    with scratch_database() as (connection, _):
        for each in query.parts:
            if isinstance(each, GivenRows):
                columns = [pa.array([row[at] for row in each.rows], pa.string()) for at in range(len(each.columns))]
                rows = pa.table(columns, list(each.columns))
            else:
                source = source_of(each.table)
                with query_errors():
                    rows = source.stream(source.spell(each.select)).read_all()
            try:
                connection.register(each.name, rows)
            except duckdb.Error as error:
                raise QueryError(str(error)) from None
        yield DuckDBSource(connection), query.select
