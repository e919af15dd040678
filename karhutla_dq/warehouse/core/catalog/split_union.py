"""A split stores each row once: to DuckDB its tagged table is a view of the other two.

To everyone else it is a table, with its own version, grants, tags and row filters. So before anything but a split
writes to one of the three, the tagged rows are given a real table, and the write changes only what it names.
"""

from collections.abc import Mapping

from karhutla_dq.names import TableName, quote
from karhutla_dq.rules.quarantine import Parts, parts_of, source_of
from karhutla_dq.sql.nodes import Literal
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion, TagSources


def split_containing(table: TableName) -> Parts | None:
    """The three tables of the split that a table of this name would belong to. None for any other name."""
    source = source_of(table)
    return parts_of(source) if source else None


def comment_on(transaction: Transaction, tagged: TableName, listing: str = "table") -> str | None:
    """The comment on a table or, with `listing`, a view. None if DuckDB has none of that name."""
    catalog, schema, name = (Literal(part).text for part in tagged.parts)
    where = f"database_name = {catalog} AND schema_name = {schema} AND {listing}_name = {name}"
    found = transaction.run(f"SELECT coalesce(comment, '') FROM duckdb_{listing}s() WHERE {where}")
    return found[0][0] if found else None


def is_union(transaction: Transaction, table: TableName) -> bool:
    """True if this is a split's tagged table, and is stored as a view of the other two."""
    parts = split_containing(table)
    stored = transaction.find(table) if parts and table == parts.tagged else None
    return stored is not None and not stored.view and comment_on(transaction, stored.table, "view") is not None


def can_be_union(transaction: Transaction, source: TableVersion) -> bool:
    """False if the source has a collation, which a view would hide, or a column that hides DuckDB's rowid."""
    return not transaction.collated(source) and not source.has_rowid_column


def create_tagged(transaction: Transaction, parts: Parts, comment: str, *, as_view: bool) -> None:
    """Replaces the tagged table by the rows of the other two. `writelog` knows such a view by its comment."""
    if transaction.find(parts.tagged):
        transaction.run(f"DROP {'VIEW' if is_union(transaction, parts.tagged) else 'TABLE'} {parts.tagged.sql}")
    # In a view, DuckDB would cut a full name to schema.table, which is ambiguous once a catalog has the schema's name.
    # A bare name means the view's own schema, unless it has a dot, as a governor's temporary views do.
    valid, quarantine = (quote(side.table) if as_view and "." not in side.table else side.sql for side in parts[1:])
    kind = "VIEW" if as_view else "TABLE"
    transaction.run(f"CREATE {kind} {parts.tagged.sql} AS FROM {valid} UNION ALL FROM {quarantine}")
    transaction.run(f"COMMENT ON {kind} {parts.tagged.sql} IS {Literal(comment).text}")


def materialize_union(transaction: Transaction, parts: Parts) -> None:
    """Turns a union into a real table with the same rows and version. The caller holds the tagged table's lock."""
    if is_union(transaction, parts.tagged):
        tagged = transaction.require(parts.tagged).table
        comment = comment_on(transaction, tagged, "view") or ""
        create_tagged(transaction, parts._replace(tagged=tagged), comment, as_view=False)


def as_scanned(
    transaction: Transaction, sources: Mapping[TableName, list[TagSources]]
) -> dict[TableName, list[TagSources]]:
    """Adds each union's tags to its two sides, since those are the tables that a query's plan names."""
    scanned = dict(sources)
    for table, carried in sources.items():
        if (parts := split_containing(table)) and is_union(transaction, table):
            for side in parts[1:]:
                scanned[side] = [own | more for own, more in zip(sources.get(side, carried), carried, strict=True)]
    return scanned
