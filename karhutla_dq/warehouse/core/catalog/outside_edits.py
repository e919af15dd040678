"""When a catalog is opened and its seal is broken, finds the tables that are not as the warehouse left them."""

import hashlib
import json
import logging

import duckdb

from karhutla_dq.names import TableName
from karhutla_dq.rules.quarantine import parts_of, source_of
from karhutla_dq.warehouse.core.catalog import fingerprints, writelog
from karhutla_dq.warehouse.core.catalog.origins import Origin
from karhutla_dq.warehouse.core.catalog.versions import TableVersion

Cursor = duckdb.DuckDBPyConnection


def record_outside_edits(cursor: Cursor, catalog: str, method: int, just_adopted: set[TableName]) -> None:
    """Gives a new version to each table that its kept fingerprint does not vouch for, as a write by someone unknown."""
    older, edited = writelog.in_older_formats(cursor, catalog), set()
    tables = {table for table, kind in writelog.logged(cursor, catalog).items() if kind == "TABLE"} - just_adopted
    for table in tables:
        stored = writelog.load(cursor, table)
        try:
            if table in older:
                _migrate(cursor, stored, method)
            elif not _is_unchanged(cursor, stored, method):
                edited.add(table)
        except (
            duckdb.IOException,
            duckdb.InvalidInputException,
        ):  # It is damaged, and the others may not be.
            edited.add(table)
    # The order of a split's tagged rows is that of its two sides.
    edited |= {parts_of(source).tagged for source in filter(None, map(source_of, edited))} & tables
    cursor.execute("BEGIN")
    for stored in (writelog.load(cursor, table) for table in sorted(edited)):
        origin = (stored.origin or Origin()).after(writelog.unknown_write("update"))
        writelog.record(cursor, stored.table, "TABLE", stored.carried, origin)
        logging.getLogger(__name__).warning("%s may have been changed while the warehouse was stopped", stored.table)
    cursor.execute("COMMIT")


def _is_unchanged(cursor: Cursor, stored: TableVersion, method: int) -> bool:
    run = fingerprints.running_on(cursor)
    basis = fingerprints.basis(stored, method, collated=fingerprints.is_collated(run, stored))
    if (then := fingerprints.kept(run, stored, basis)) is None:
        return False
    now = fingerprints.take(run, stored)
    return then == (now._replace(order=None) if then.order is None else now)


def _migrate(cursor: Cursor, stored: TableVersion, method: int) -> None:
    """Before format 3, a snapshot id was made from the rows at each start. It is made once more here, and then kept.

    So the table's verdicts hold if they would have held before the upgrade.
    """
    run = fingerprints.running_on(cursor)
    [rows] = run(f"SELECT count(*), coalesce(sum(hash(hash(*COLUMNS(*)))), 0) FROM {stored.table.sql}")
    facts = [duckdb.__version__, stored.table.parts, list(stored.columns.items()), rows, stored.version]
    stored.version = f"{stored.table.key[0]}:{hashlib.sha256(json.dumps(facts).encode()).hexdigest()}"
    basis = fingerprints.basis(stored, method, collated=fingerprints.is_collated(run, stored))
    fingerprint = fingerprints.take(run, stored)
    run("BEGIN")
    writelog.bring_to_this_format(cursor, stored)
    fingerprints.keep(run, stored, basis, fingerprint)
    run("COMMIT")
