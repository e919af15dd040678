"""Works out whether a declared table must be loaded, and which of its days. It changes nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from karhutla_dq.client import dbt_copies
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.loading import has_files, locate, path_of
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.names import TableName, first_few
from karhutla_dq.project.due_days import due_days
from karhutla_dq.project.partitions import Period
from karhutla_dq.project.project import Project
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.origins import DescribeLoads, TableLoads, Write
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.readers.hashing import hash_files
from karhutla_dq.rules.quarantine import parts_of

_PLACE = "config/tables.yaml"
_MOST_NAMED = 5
_MOST_DESCRIBED = 500


@dataclass(frozen=True)
class LoadPlan:
    needed: bool
    periods: tuple[Period, ...] = ()
    """For a table with a file for each day or month, those to load."""
    beyond_repair: ConfigError | None = None
    """A fault that loading will not mend, since that would lose rows."""
    ends_edit: bool = False
    """True if every day is loaded again, so as to undo an edit."""
    waived: tuple[Period, ...] = ()
    """Waived days that have a file. Each is tried, and its failure fails nothing."""
    waivers: tuple[Waiver, ...] | None = None
    """Those of a table that is left as it is. None if they were not looked up."""


def describe_loads(connection: Connection, table: TableName, *, with_days: bool = False) -> TableLoads:
    return connection.call(DescribeLoads(tables=[table], with_days=with_days)).tables[0]


def describe_together(connection: Connection, tables: Sequence[TableName]) -> dict[TableName, TableLoads]:
    """The loads and states of as many of the tables as one call should hold."""
    asked = list(tables[:_MOST_DESCRIBED])
    return dict(zip(asked, connection.call(DescribeLoads(tables=asked, with_state=True)).tables, strict=True))


def plan_load(
    project: Project, connection: Connection, table: TableName, *, force: bool = False, loads: TableLoads | None = None
) -> LoadPlan:
    """What it takes for the table to hold what config/tables.yaml declares. `loads` spares asking for them."""
    config = project.tables.get(table) or TableConfig()
    if config.dated_files:
        return _plan_days(project, config, describe_loads(connection, table, with_days=True), force)
    if force:
        return LoadPlan(needed=True)
    loads = loads or describe_loads(connection, table)
    if not loads.faults and any(waiver.kind == "edit" for waiver in loads.waivers):  # Only a changed file undoes it.
        file, load = config.file, loads.load
        return LoadPlan(needed=bool(file and load and load.kind == "file" and has_changed(project, config, file, load)))
    if config.dbt and config.duckdb and loads.load and loads.load.options == config.load_options:
        path = path_of(project, config.duckdb.path, "config/project.yaml: dbt")
        version = dbt_copies.version_of(Path(path), project, config.dbt)
        # Copying the same rows again would pass for a rebuild. That is sound only if their age would show.
        mendable = [each for each in loads.faults if config.dbt.shows_when_stale or each.reason is not Reason.STALE]
        changed = [version] != [file.version for file in loads.load.files]
        return LoadPlan(needed=bool(mendable) or changed, waivers=loads.waivers)
    if not (config.file or config.sql):  # Nothing tells whether a table in a staging database has changed.
        return LoadPlan(needed=True)
    if loads.snapshot_id and config.as_built:
        return _plan_copy(config, loads)
    if loads.faults or loads.load is None:
        return LoadPlan(needed=True)
    changed = has_changed(project, config, config.file, loads.load) if config.file else loads.volatile
    return LoadPlan(needed=changed, waivers=loads.waivers)


def plan_batches(project: Project, connection: Connection, table: TableName, periods: Iterable[Period]) -> LoadPlan:
    """Loads those of the periods that are due or have a file, changed or not."""
    config = project.tables[table]
    return _sparing_waived(project, config, describe_loads(connection, table), awaited(project, config, periods))


def split_is_edited(connection: Connection, source: TableName) -> bool:
    described = connection.call(DescribeLoads(tables=list(parts_of(source)))).tables
    return any(map(is_edited, described))


def is_edited(loads: TableLoads) -> bool:
    return any(fault.reason is Reason.EDITED for fault in loads.faults)


def has_changed(project: Project, config: TableConfig, written: str, load: Write) -> bool:
    """False only if the files that `written` names are, byte for byte, those of that load, and read in the same way."""
    if load.kind != "file" or load.options != config.load_options:
        return True
    try:
        found = hash_files(locate(project, written, _PLACE), config.read)
    except (KarhutlaError, OSError):  # The load will say why.
        return True
    now, then = ({(file.name, file.version or file.sha256) for file in files} for files in (found, load.files))
    return now != then


def awaited(project: Project, config: TableConfig, periods: Iterable[Period]) -> list[Period]:
    """Those of the periods that are due, or have a file."""
    due = due_days(config, project.settings.timezone, datetime.now(UTC)).due
    return [period for period in periods if period.label in due or _has_file(project, config, period)]


def _plan_copy(config: TableConfig, loads: TableLoads) -> LoadPlan:
    """An `as_built` table. Its inputs have moved on, so building it again would lose what it was a copy of."""
    if loads.load and loads.load.kind == "sql" and loads.load.sql != config.sql:
        return LoadPlan(needed=True)
    if not loads.faults:
        return LoadPlan(needed=False)
    if loads.load is None and not is_edited(loads):  # It was only created, empty.
        return LoadPlan(needed=True)
    advice = "It is `as_built`, so only `run --force --only` builds it again, from its inputs as they are now"
    return LoadPlan(needed=False, beyond_repair=ConfigError(f"{loads.faults[0].cause}. {advice}"))


def _plan_days(project: Project, config: TableConfig, loads: TableLoads, force: bool) -> LoadPlan:
    assert config.partition
    zone, partition = project.settings.timezone, config.partition
    if loads.snapshot_id:  # Days that the warehouse does not list as faults need no file.
        lacking = {day for fault in loads.faults if not fault.not_due for day in fault.days}
    else:
        lacking = set(due_days(config, zone, datetime.now(UTC)).due)
    known = {period for period in map(Period.parse, loads.days) if period.by == partition.by}
    period, last = Period.of(partition.start, partition.by), partition.latest(datetime.now(zone).date())
    while period <= last:
        known.add(period)
        period = period.next
    present = {period.label: period for period in known if _has_file(project, config, period)}
    gone = sorted(loads.days.keys() - present.keys())
    ends_edit, problem = is_edited(loads) and not gone, None
    if is_edited(loads) and gone:
        days = first_few(gone, _MOST_NAMED)
        problem = ConfigError(
            f"{loads.table} was edited, and only loading every day again undoes that. The files of {days} are gone, "
            "so their rows were kept. Put those files back, and run again"
        )
    chosen = set(map(Period.parse, lacking))
    chosen |= {present[waiver.what] for waiver in loads.waivers if waiver.what in present}
    for day, period in present.items():
        load = None if force or ends_edit else loads.days.get(day)
        if load is None or has_changed(project, config, config.file_of(period), load):
            chosen.add(period)
    return replace(_sparing_waived(project, config, loads, sorted(chosen)), beyond_repair=problem, ends_edit=ends_edit)


def _sparing_waived(project: Project, config: TableConfig, loads: TableLoads, periods: Sequence[Period]) -> LoadPlan:
    waived = {waiver.what for waiver in loads.waivers if waiver.kind == "day"}
    required = tuple(period for period in periods if period.label not in waived)
    optional = tuple(period for period in periods if period.label in waived and _has_file(project, config, period))
    return LoadPlan(bool(required), required, waived=optional)


def _has_file(project: Project, config: TableConfig, period: Period) -> bool:
    return has_files(path_of(project, config.file_of(period), _PLACE))
