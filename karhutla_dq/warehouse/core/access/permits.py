"""Refuses the writes that would get round a grant, a mask or a row filter.

A write meets its target's real rows, so it is accepted only where those can tell the caller nothing hidden.
"""

from collections.abc import Iterable

from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.warehouse.core.access.masks import checked_masks
from karhutla_dq.warehouse.core.access.rewrite import Rewrite
from karhutla_dq.warehouse.core.catalog import origin_log
from karhutla_dq.warehouse.core.catalog.statements import WriteStatement
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion

_RESERVED_SCHEMAS = (origin_log.SCHEMA, "information_schema", "pg_catalog")


def _denied(reason: str) -> Refused:
    return Refused(Status.PERMISSION_DENIED, reason)


def require_target(transaction: Transaction, statement: WriteStatement) -> None:
    """Refuses unless the caller may write to the statement's target, and to its new name if it has one."""
    access, target = transaction.access, statement.target
    access.require_write(statement.scope)
    catalog, schema = statement.scope[:2]
    if schema in _RESERVED_SCHEMAS or (statement.verb == "create" and schema == catalog):
        raise _denied(f"The schema name {target.schema} is reserved")
    if not transaction.catalogs.built_in_views.keys().isdisjoint([target, statement.renamed]):
        raise _denied(f"{statement.renamed or target} is one of the warehouse's own views")
    if "" in statement.scope or any("\0" in part for part in statement.scope):
        raise Refused(Status.INVALID_ARGUMENT, "A name cannot be empty or hold a NUL character", Code.BAD_SQL)
    if access.row_filtered(target):
        raise _denied(f"{access.caller.identity} sees only some rows of {target}, and so cannot write to it")
    if statement.renamed:
        access.require_write(statement.renamed.key)
        if access.row_filtered(statement.renamed) or target in access.policy.filtered_tables:
            raise _denied("A rename cannot take a table out of its row filters. Change config/policy.yaml first")
    if transaction.catalogs.exists(catalog) and target in transaction.catalogs.with_triggers:
        raise _denied(f"{target} has a trigger, so what a write to it changes is not certain")


def require_unmasked(transaction: Transaction, stored: TableVersion, action: str) -> None:
    """Refuses unless the caller may read the table with no column masked."""
    transaction.access.require_read(stored.table)
    for column, (tag, _) in sorted(checked_masks(transaction, stored).items()):
        raise _denied(f"To {action} {stored.table}, a role must unmask {tag}, which is on its column {column}")
    transaction.access.reached.add(stored.table)


def require_every_row(transaction: Transaction, built: TableName, inputs: Iterable[TableName]) -> None:
    """Refuses to build a declared table from the rows that one caller happens to see."""
    who = transaction.access.caller.identity
    for table in sorted(filter(transaction.access.row_filtered, inputs)):
        raise _denied(f"{built} is built from {table}, on which {who} has a row filter. Build it as one who has none")


def require_no_hidden_constraint(transaction: Transaction, stored: TableVersion) -> None:
    """Refuses if a hidden column has a key or a CHECK, which would let a writer test guesses at its values."""
    may_read = transaction.access.may_read(stored.table)
    masks = checked_masks(transaction, stored)
    if may_read and not masks:
        return
    constraints = transaction.run(
        "SELECT unnest(constraint_column_names) FROM duckdb_constraints() "
        "WHERE database_name = ? AND schema_name = ? AND table_name = ? AND constraint_type <> 'NOT NULL'",
        stored.table.parts,
    )
    for column in sorted(fold(name) for (name,) in constraints):
        if not may_read or column in masks:
            needed = f"unmask {masks[column][0]}" if may_read else "have a read grant on it"
            raise _denied(f"{stored.table} has a constraint on a hidden column. To write to it, a role must {needed}")


def require_row_change(transaction: Transaction, stored: TableVersion, rewrite: Rewrite) -> bool:
    """Refuses an INSERT, UPDATE or DELETE that could reveal a hidden value. Returns True if it can only append."""
    write = rewrite.write or {}
    if write["returning_list"]:
        raise _denied("RETURNING is not accepted")
    if write["type"] != "DELETE_QUERY_NODE":
        require_no_hidden_constraint(transaction, stored)
    if write["type"] == "INSERT_QUERY_NODE":
        if not write["on_conflict_info"]:
            return True
        require_unmasked(transaction, stored, "use ON CONFLICT with")
        return bool(write["on_conflict_info"]["action_type"] == "NOTHING")
    transaction.access.require_read(stored.table)
    if masks := checked_masks(transaction, stored):
        whole_row = {stored.table.key[2], fold(write["table"]["alias"])}
        for node in rewrite.survey.expressions:
            # In `nik.upper()`, the column is part of the function's name.
            names = [
                fold(name) for name in node.get("column_names") or node.get("qualified_name", {"path": []})["path"][:-1]
            ]
            reads_any = node["class"] in ("STAR", "POSITIONAL_REFERENCE") or not whole_row.isdisjoint(names[-1:])
            if reads_any or not masks.keys().isdisjoint(names):
                tags = ", ".join(sorted({tag for tag, _ in masks.values()}))
                raise _denied(
                    f"This statement may read a masked column of {stored.table}. "
                    f"Name only its other columns, with no *, or have a role unmask {tags}"
                )
    transaction.access.reached.add(stored.table)
    return False
