"""Tells which of a project's sources a query is for, with no connection."""

import re
from collections.abc import Mapping

from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.sources import SourceConfig
from karhutla_dq.sql.select import BadSQL, Select, parse_select


def read_select(sources: Mapping[str, SourceConfig], sql: str) -> Select:
    """As `parse_select`, for a SELECT in the dialect of whichever source holds its tables."""
    routed = route(sources, sql)
    return routed[1] if routed else parse_select(sql)


def route(sources: Mapping[str, SourceConfig], sql: str) -> tuple[str, Select] | None:
    """The catalog and what the query names, or None for a query of the warehouse's own tables."""
    for catalog, config in sources.items():
        if not re.search(rf"\b{catalog}[\"`]?\s*\.", sql, re.I):
            continue
        from karhutla_dq.sql.remote_select import read_statement

        errors = []
        for backend in config.backends:
            try:
                statement = read_statement(sql, backend.grammar)
            except DataError as error:
                errors.append(error)
                continue
            tables = frozenset(TableName.qualify(*at.parts[-3:]) for at in statement.mentions)
            if others := sorted(table for table in tables if table.key[0] != catalog):
                if len(others) == len(tables):
                    break
                raise BadSQL(
                    f"One query cannot read both {catalog} and {others[0]}, which is in another source."
                    f" A table of {catalog} is written {catalog}.schema.table"
                )
            if tables:
                parameters = tuple(dict.fromkeys(at.parts[0] for at in statement.parameters))
                return catalog, Select(sql, frozenset(), tables, parameters, False)
        if len(errors) == len(config.backends) and _may_read(catalog, sql):
            raise errors[0]
    return None


def _may_read(catalog: str, sql: str) -> bool:
    """False if DuckDB can parse the query and it names no table of the catalog: that name was only an alias."""
    try:
        return any(fold(table.catalog) == catalog for table in parse_select(sql).tables)
    except DataError:
        return True
