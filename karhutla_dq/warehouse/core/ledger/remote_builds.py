"""What a table on another engine was built from. It has no write log, so that is noted when a write is first seen.

Each validation of such a table, or of one of its inputs, looks at the table's last write. If that is new, the inputs'
snapshots at that moment are taken for the ones that it was built from.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from karhutla_dq.config_files import Table
from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.protocol.actions import Reply
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.origins import LoadFault
from karhutla_dq.warehouse.core.catalog.load_faults import LoadFaults
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading

if TYPE_CHECKING:
    from karhutla_dq.backends.catalog import LastWrite
    from karhutla_dq.warehouse.core.catalog.remote_reading import RemoteReading


class Build(Reply):
    mark: str
    """The back end's mark of the table's last write."""
    inputs: dict[Table, str | None]
    """Each input's snapshot when that write was first seen. None for one that was missing, or written after it."""


def is_built_elsewhere(reading: Reading, loads: LoadFaults, table: TableName) -> bool:
    """True for an existing table on another engine that has `built_from`, and whose builds show as writes."""
    config = loads.config(table)
    if config.dbt and not config.dbt.is_dated_by_writes:
        return False
    is_elsewhere = bool(config.built_from) and reading.access.is_on_another_engine(table.key[0])
    return is_elsewhere and reading.find(table) is not None and not reading.definition(table)


def last_write(reading: Reading, table: TableName) -> "LastWrite":
    if reading.lakes.has(table):
        from karhutla_dq.backends.catalog import LastWrite

        return LastWrite(reading.snapshot_id(table) or "")
    return cast("RemoteReading", reading).last_write(table)


def builds_seen(
    reading: Reading, validated: TableName, earlier: Callable[[TableName], Build | None]
) -> dict[TableName, Build]:
    """The build of the validated table, and of each that is built from it, among those on other engines."""
    loads, seen = LoadFaults(reading, reading.state), {}
    for table in loads.declared.tables if reading.access.project.sources or reading.access.project.lakes else ():
        # Another table that cannot be read must not keep this one from being validated. Its own gate is closed.
        with suppress(*() if table == validated else (Refused,)):
            if not loads.config(table).built_from:
                continue
            inputs = loads.declared_inputs(table).tables
            if (table == validated or validated in inputs) and is_built_elsewhere(reading, loads, table):
                build, write = earlier(table), last_write(reading, table)
                is_known = build is not None and build.mark == write.mark
                seen[table] = build if build and is_known else _first_seen(reading, loads, table, write)
    return seen


def _first_seen(reading: Reading, loads: LoadFaults, table: TableName, write: "LastWrite") -> Build:
    inputs = {name: reading.snapshot_id(name) for name in sorted(loads.declared_inputs(table).tables - {table})}
    if write.age is not None and not loads.config(table).as_built:
        for name in (name for name, seen in inputs.items() if seen and name.key[0] == table.key[0]):
            if (age := last_write(reading, name).age) is not None and age < write.age:
                inputs[name] = None
    return Build(mark=write.mark, inputs=inputs)


def is_unseen(reading: Reading, table: TableName, build: Build | None) -> bool:
    """True if no validation has seen the table's last write."""
    return build is None or build.mark != last_write(reading, table).mark


def faults_of_build(reading: Reading, loads: LoadFaults, table: TableName, build: Build | None) -> Iterator[LoadFault]:
    """Why the table, as it is now, cannot be taken as built from its inputs as they are now."""
    snapshot_id = reading.snapshot_id(table)
    assert snapshot_id
    if build is None or is_unseen(reading, table, build):
        cause = "No validation has seen its latest build"
        yield LoadFault(table=table, snapshot_id=snapshot_id, reason=Reason.DATA_CHANGED, cause=cause)
        return
    for name in sorted(loads.declared_inputs(table).tables - {table}):
        if name not in build.inputs:
            cause = f"It was not built from {name}, which its built_from names"
        elif (seen := build.inputs[name]) is None or (seen != loads.state(name) and not loads.config(table).as_built):
            cause = f"It was built before {name} changed"
        else:
            continue
        yield LoadFault(table=table, snapshot_id=snapshot_id, reason=Reason.STALE, cause=cause)
        return
