"""Which columns a caller sees masked, and the SQL of each mask."""

import hmac
import secrets
from collections.abc import Collection
from pathlib import Path

from karhutla_dq.disk import write_file
from karhutla_dq.errors import Code, Refused, Status
from karhutla_dq.names import TableName, did_you_mean, fold, quote
from karhutla_dq.project.classification import Tag
from karhutla_dq.rules.quarantine import FAILED_RULES, source_of
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import (
    ANY_COLUMN,
    MaskedValue,
    SourceColumn,
    TableVersion,
    Tags,
    TagSources,
)

Masks = dict[str, tuple[str, Tag]]
"""By folded column: the tag's name, and its mask."""

_KEY_BYTES = 64  # SHA-256's block, so HMAC takes the key as it is
_REDACT = Tag(mask="redact")


def read_key(state: Path) -> bytes:
    path = state / "keys" / "masks.key"
    if not path.exists():
        write_file(path, secrets.token_bytes(_KEY_BYTES), replace=False)
    key = path.read_bytes()
    if len(key) != _KEY_BYTES:
        raise Refused(Status.UNAVAILABLE, "keys/masks.key is damaged. Restore it, or delete it to get a new one")
    return key


def breaks_key(state: Path) -> bytes:
    """The key of a reconciliation's `breaks_id`. Its label is not UTF-8, so no masked text has the same hash."""
    return hmac.digest(read_key(state), b"\xffbreaks", "sha256")


def set_key_variables(transaction: Transaction, key: bytes) -> None:
    """Puts the HMAC key in SQL variables, which no caller can read, so that no error can quote it."""
    for name, pad in (("inner_key", 0x36), ("outer_key", 0x5C)):
        transaction.run(f"SET VARIABLE {name} = unhex(?)", [bytes(byte ^ pad for byte in key).hex()])


def tags_in(access: Access, held: TagSources) -> frozenset[str]:
    """The tags that values brought along, and those that the columns they came from have now."""
    tagged = access.classification.by_column
    found = (mark if isinstance(mark, str) else tagged.get(mark) for mark in held if not isinstance(mark, MaskedValue))
    whole = (TableName(*mark[:3]) for mark in held if isinstance(mark, SourceColumn) and mark.column == ANY_COLUMN)
    of_whole = (tag for table in whole for tag in access.classification.by_table.get(table, {}).values())
    return frozenset(tag for tag in (*found, *of_whole) if tag is not None)


def tags_of(transaction: Transaction, stored: TableVersion) -> Tags:
    access = transaction.access
    if not access.classification.columns and not stored.carries_tags:
        return {}
    carried = transaction.dbt_tags.carried_by(stored)
    tags = {column: names for column, held in carried.items() if (names := tags_in(access, held))}
    for column, names in tags_through_dbt(transaction, stored.table, stored.columns).items():
        tags[column] = tags.get(column, frozenset()) | names
    for column, tag in access.classification.by_table.get(stored.table, {}).items():
        tags[column] = tags.get(column, frozenset()) | {tag}
    return tags


def tags_through_dbt(transaction: Transaction, table: TableName, columns: dict[str, str]) -> Tags:
    """The tags that the SQL of one of dbt's models brings to its columns."""
    if not (transaction.access.classification.columns and transaction.dbt_tags.tagged_behind(table)):
        return {}
    carried = transaction.dbt_tags.inherited(table, columns).carried
    return {column: names for column, held in carried.items() if (names := tags_in(transaction.access, held))}


def tag_sources_of(transaction: Transaction, stored: TableVersion, column: str) -> TagSources:
    """The tags and source columns that a copy of this folded column's unmasked values carries."""
    held = transaction.dbt_tags.carried_by(stored).get(column, frozenset()) | {SourceColumn.of(stored.table, column)}
    held |= transaction.dbt_tags.inherited(stored.table, stored.columns).carried.get(column, frozenset())
    return held | tags_in(transaction.access, held)


def may_be_tagged(
    transaction: Transaction, table: TableName, columns: Collection[str], *, masked: bool = False
) -> bool:
    """True if any of these folded columns is tagged, or no longer exists: it may have been renamed.

    With `masked`, a tag that the caller sees through does not count.
    """
    access = transaction.access
    if not columns or not access.classification.columns:
        return False
    if not (transaction.is_queried_here(table) or transaction.dbt_tags.tagged_behind(table)):
        tags = access.classification.by_table.get(table, {})
        return any(column in tags and not (masked and access.unmasks(tags[column])) for column in columns)
    if (stored := transaction.find(table)) is None:
        return True
    tagged = masks_of(transaction, stored) if masked else tags_of(transaction, stored)
    return not (set(map(fold, stored.columns)) - tagged.keys()).issuperset(columns)


def masks_of(transaction: Transaction, stored: TableVersion, access: Access | None = None) -> Masks:
    """The masks on the table for `access`, or else for the transaction's caller."""
    access, masks = access or transaction.access, {}
    for column, tags in tags_of(transaction, stored).items():
        if hidden := sorted(tag for tag in tags if not access.unmasks(tag)):
            # One tag's mask may show what another's hides, and a carried tag may have left the classification.
            mask = access.classification.tags.get(hidden[0], _REDACT) if len(hidden) == 1 else _REDACT
            if not access.suites_need(stored.table, column, mask.mask):
                masks[column] = (hidden[0], mask)
    if masks and access is transaction.access:  # The table's own suites first, which spares reading all the others.
        is_queried = stored.table in access.queried_by_suites_of(stored.table) or stored.table in transaction.queried
        return {} if is_queried else masks
    return masks


def checked_masks(transaction: Transaction, stored: TableVersion) -> Masks:
    """The caller's masks on the table. It is refused while a tag that may be meant for it names nothing."""
    access = transaction.access
    masks, columns = masks_of(transaction, stored), set(map(fold, stored.columns))
    for column in sorted(masks.keys() - columns):
        problem = "which is a view: tag the table that it reads." if stored.view else "which does not exist."
        raise _misplaced(masks[column][0], f"{stored.table}.{column}", problem + did_you_mean(column, stored.columns))
    may_inherit = masks and transaction.dbt_tags.tagged_behind(stored.table)
    if may_inherit and (model := transaction.dbt_tags.inherited(stored.table, stored.columns).unfollowed):
        raise Refused(
            Status.PERMISSION_DENIED,
            f"{stored.table}: tags cannot be followed through the code of dbt's model {model}. If its SQL is not "
            "compiled, run `dbt compile --full-refresh`. Otherwise tag its own columns, and list it under "
            "dbt > tagged_by_hand in config/project.yaml",
            Code.MISPLACED_TAG,
        )
    if FAILED_RULES in columns and (name := source_of(stored.table)) and (source := transaction.find(name)):
        # It may hold the values of a tagged column under the name that the column had when it was split.
        for column in sorted(checked_masks(transaction, source).keys() - columns):
            raise Refused(Status.PERMISSION_DENIED, f"{name}.{column} is tagged, and is new. Split {name} again")
    untagged = columns - tags_of(transaction, stored).keys()
    for other, tags in access.classification.by_table.items():
        for column in sorted(tags.keys() & untagged):
            if not access.unmasks(tags[column]) and _is_unknown(transaction, other, stored.table):
                problem = f"whose table does not exist. Is it {stored.table}? If not, declare it in config/tables.yaml."
                raise _misplaced(tags[column], f"{other}.{column}", problem)
    return masks


def _is_unknown(transaction: Transaction, tagged: TableName, being_read: TableName) -> bool:
    """True if the table neither exists nor is declared. Another engine is asked only when its own table is read."""
    access, catalog = transaction.access, tagged.key[0]
    if catalog != being_read.key[0] and access.is_on_another_engine(catalog):
        return False
    return transaction.find(tagged) is None and tagged not in access.declared_tables


def _misplaced(tag: str, column: str, problem: str) -> Refused:
    return Refused(
        Status.PERMISSION_DENIED,
        f"config/classification.yaml puts the tag {tag} on {column}, {problem} Fix it to read the table",
        Code.MISPLACED_TAG,
    )


def masked_type(stored_type: str, tag: Tag) -> str:
    # An ENUM's type spells out its values.
    return stored_type if tag.mask == "null" and "ENUM(" not in stored_type else "VARCHAR"


def mask_sql(column: str, stored_type: str, tag: Tag) -> str:
    value = quote(column)
    if stored_type in ("FLOAT", "DOUBLE"):
        value = f"nullif({value} + 0, 'NaN')"  # rules count NaN as missing, and -0.0 as a duplicate of 0.0
    text = f"CAST({value} AS VARCHAR)"
    match tag.mask:
        case "null":
            return f"CAST(NULL AS {masked_type(stored_type, tag)})"
        case "redact":
            return f"CASE WHEN {value} IS NOT NULL THEN '****' END"
        case "partial":
            kept = f"CASE WHEN length({text}) > {tag.keep_last} THEN {tag.keep_last} ELSE 0 END"
            return f"repeat('*', length({text}) - {kept}) || right({text}, {kept})"
        case "hash_hmac":
            return f"sha256(getvariable('outer_key') || unhex(sha256(getvariable('inner_key') || encode({text}))))"
