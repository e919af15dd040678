"""Loads a partitioned table from one file a day, or a month. Each file takes the place of its period's rows.

What is wrong with a file is told in names and counts, as a ConfigError, so that Dagster and alerts may show it.
"""

import shlex
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from karhutla_dq.backends.source import QueryError
from karhutla_dq.client.column_types import with_declared_types, with_stored_types
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.loading import claim_of, locate, send, table_state
from karhutla_dq.errors import ConfigError, DataError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import Period, day_ranges, is_name, slices_of
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.origins import BeginLoad
from karhutla_dq.protocol.tables import TableState
from karhutla_dq.readers.open import open_for_load

_MOST_TOLD = 10


def periods_of(project: Project, table: TableName, batches: Sequence[str]) -> list[Period]:
    """The days or months that the batches cover, in order. Each has one file."""
    config, today = project.tables[table], datetime.now(project.settings.timezone).date()
    for name in filter(is_name, batches):
        raise ConfigError(f"{table} has a file for each day or month, and none for the batch {name!r}")
    slices = slices_of(batches, config.partition, {}, today)
    assert config.partition
    # On a daily table a month is one slice, and many files.
    return sorted({part for one in slices if isinstance(one, Period) for part in config.partition.parts_of(one)})


def load_periods(
    project: Project,
    connection: Connection,
    table: TableName,
    batches: Sequence[str | Period],
    tried: Callable[[Period, Exception | None], object] = lambda *_: None,
) -> TableState:
    """Loads each period's file, and only then raises if any failed. `tried` is told of each, with its error if any."""
    named = [each for each in batches if isinstance(each, str)]
    periods = [each for each in batches if isinstance(each, Period)]
    periods += periods_of(project, table, named) if named else []
    problems: dict[Period, ConfigError | DataError] = {}
    for period in periods:
        stored = _columns(connection, table)
        try:
            try:
                _load(project, connection, table, period, stored)
            except Refused as refusal:
                # Another run may have made the table, or widened a column.
                if refusal.status != Status.FAILED_PRECONDITION or (now := _columns(connection, table)) == stored:
                    raise
                _load(project, connection, table, period, now)
        except (ConfigError, DataError) as error:
            problems[period] = error
        tried(period, problems.get(period))
    if problems:
        lines = [f"{period.label}: {str(error).rstrip('.')}." for period, error in list(problems.items())[:_MOST_TOLD]]
        failed = ",".join(day_ranges([period.label for period in problems]))
        again = f"karhutla-dq run --only {shlex.quote(str(table))} --batch {failed}"
        lines.append(f"Loaded {len(periods) - len(problems):,} of {len(periods):,}. To try the rest again: {again}")
        quotes_no_row = not any(error.may_quote_row for error in problems.values())
        raise (ConfigError if quotes_no_row else DataError)("\n".join(lines))
    return table_state(connection, table)


def _columns(connection: Connection, table: TableName) -> dict[str, str]:
    """The table's columns and types, or none if it does not exist. Unlike a snapshot, this needs no scan."""
    try:
        described = connection.query(f"DESCRIBE {table.sql}").read_all()
    except Refused as refusal:
        if refusal.status != Status.NOT_FOUND:
            raise
        return {}
    return dict(zip(described[0].to_pylist(), described[1].to_pylist(), strict=True))


def _load(
    project: Project, connection: Connection, table: TableName, period: Period, stored: Mapping[str, str]
) -> None:
    config = project.tables[table]
    assert config.partition
    written = config.file_of(period)
    path = locate(project, written, "config/tables.yaml", awaited=True)
    connection.call(BeginLoad(table=table, days=(period.label,)))
    try:
        with open_for_load(path, config, stored) as dataset:
            if stored:
                typed = with_stored_types(dataset, stored, config.types, written)
            else:
                typed = with_declared_types(dataset, config.types, written)
            rows = typed.relation
            if not stored and not dataset.source.fetch(f"SELECT 1 FROM {rows} LIMIT 1"):
                raise ConfigError(f"{written} has no rows to take the new table's types from. Load another one first")
            within = config.partition.timeline(typed.types, project.settings.timezone).within(period).text
            [(outside,)] = dataset.source.fetch(f"SELECT count(*) FROM {rows} WHERE {within} IS NOT TRUE")
            if outside:
                raise ConfigError(
                    f"{written} was not loaded: in {outside:,} of its rows, {config.partition.column} is empty or "
                    f"outside {period.label} ({project.settings.timezone}). Move those rows to their own file"
                )
            typed.widen(connection, table)
            send(connection, table, dataset, rows, replacing=within, claim=claim_of(config, dataset, period.label))
    except (QueryError, OSError) as error:
        raise DataError(f"{written} cannot be read: {error}") from None
