"""Does a report's work again, in a process of its own: python -m ...child STATE_FOLDER WORK_FOLDER

The work folder holds the record and the report's files, all checked against the signature, and receives the steps.
"""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from pydantic import TypeAdapter

from karhutla_dq.errors import KarhutlaError, log_fault
from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.protocol import evidence
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.reperformance import ReperformedStep, StepKind
from karhutla_dq.readers.scratch import literal
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.quarantine import parts_of
from karhutla_dq.rules.rule import CLOCK_WINDOW
from karhutla_dq.warehouse.core.access.governor import Governed
from karhutla_dq.warehouse.core.access.masks import set_key_variables
from karhutla_dq.warehouse.core.catalog.versions import TableVersion
from karhutla_dq.warehouse.core.reports.issue import why_untrue, write_result
from karhutla_dq.warehouse.quarantine.failing_rows import ROW, FailingRows, numbered
from karhutla_dq.warehouse.reperformance.comparison import Comparison, compare, same_rows
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.reperformance.kept_database import KeptDatabase, restored
from karhutla_dq.warehouse.reperformance.record import KeptBuild, KeptInputs, KeptQuery, KeptSplit
from karhutla_dq.warehouse.reperformance.requests import RECORD, STEPS
from karhutla_dq.warehouse.reperformance.verdicts import reperform_suite, rule_of

_FAILURES = (duckdb.Error, pa.ArrowException, OSError, KarhutlaError, RuleError, MemoryError)


def perform(store: InputStore, folder: Path) -> Iterator[ReperformedStep]:
    record = KeptInputs.model_validate(json.loads((folder / RECORD).read_bytes()))
    manifest, cited = (json.loads((folder / name).read_bytes()) for name in (evidence.MANIFEST, evidence.VALIDATIONS))
    validations = {each["validation_id"]: each for each in cited}
    values = {name: _bound(kind, manifest["parameters"][name]) for name, kind in record.parameter_types.items()}
    with restored(store, record, folder) as database:
        yield from database.lake_steps
        for suite in record.suites:
            label = f"{suite.table} {suite.name}"
            steps = partial(reperform_suite, database, suite, validations[suite.validation_id])
            yield from database.lacking("suite", label, [suite.table]) or _guarded("suite", label, steps)
        for split in record.splits:
            yield from _step(database, "split", str(split.source), split.reads, partial(_split, database, split))
        for build in record.builds:
            yield from _step(database, "build", str(build.table), build.reads, partial(_build, database, build))
        database.set_clock(record.at)
        if record.mask_key:
            set_key_variables(database, bytes.fromhex(record.mask_key))
        for query in record.queries:
            work = partial(_query, database, query, values, folder)
            yield from _step(database, query.kind, query.name, query.reads, work)
    yield from record.not_performed


def _step(
    database: KeptDatabase, kind: StepKind, name: str, reads: list[TableName], work: Callable[[], Comparison]
) -> list[ReperformedStep]:
    lacking = database.lacking(kind, name, reads)
    return lacking or _guarded(kind, name, lambda: [ReperformedStep(kind=kind, name=name, **work()._asdict())])


def _guarded(kind: StepKind, name: str, work: Callable[[], Iterable[ReperformedStep]]) -> list[ReperformedStep]:
    """An error's text may quote a row, so only its class is told."""
    try:
        return list(work())
    except _FAILURES as error:
        return [
            ReperformedStep(
                kind=kind, name=name, outcome="not_performed", detail=f"it stopped with {type(error).__name__}"
            )
        ]


def _bound(kind: str, recorded: Any) -> Any:
    """A parameter's value, from the manifest."""
    if kind == "period":
        return {key: (date if "day" in key else datetime).fromisoformat(text) for key, text in recorded.items()}
    return Decimal(recorded) if kind == "decimal" else date.fromisoformat(recorded) if kind == "date" else recorded


def _split(database: KeptDatabase, split: KeptSplit) -> Comparison:
    source, parts = database.tables[split.source], parts_of(split.source)
    version = TableVersion(source.table, "", {}, (), source.columns, None, collated=bool(source.collations))
    aside = f"{ROW} IN (SELECT position FROM temp.verdicts)"
    sides = {parts.valid: f"NOT {aside}", parts.quarantine: aside}
    for earliest in (False, True):
        database.set_clock(split.at - CLOCK_WINDOW * earliest)
        failing = FailingRows(database, version)
        for rule in split.rules:
            failing.find(rule_of(rule, earliest=earliest))
        failing.conclude()
        rows = f"(FROM {numbered(source.table.sql)} WHERE"
        if all(same_rows(database, side.sql, f"{rows} {where})", source.columns) for side, where in sides.items()):
            return Comparison("agrees")
    if any(rule.earliest_config for rule in split.rules):
        return Comparison(
            "not_performed", "it sets other rows aside, but its rules read the clock at a moment not recorded"
        )
    return Comparison("differs", "it sets other rows aside")


def _build(database: KeptDatabase, build: KeptBuild) -> Comparison:
    def run(name: str) -> str:
        relation = f"temp.main.{quote(f'karhutla {name}')}"
        database.run(f"CREATE OR REPLACE TEMP TABLE {relation} AS\n{build.sql}")
        return relation

    database.set_clock(build.at)
    found = compare(database, build.table.sql, run, build.reads, build.masked)
    if found.outcome == "differs" and build.volatile:
        return Comparison("not_performed", "its result is not the same, but its SQL is random or reads the exact time")
    return found


def _query(database: KeptDatabase, query: KeptQuery, values: Json, folder: Path) -> Comparison:
    for statement in query.views:
        database.run(statement)
    given = pa.table({name: [values[fold(name)]] for name in query.parameters})
    bound = next(Governed(query.sql, query.parameters).values(given)) if query.parameters else None

    def rows() -> pa.RecordBatchReader:
        return database.cursor.sql(query.sql, params=bound).to_arrow_reader()

    def run(name: str) -> str:
        write_result(rows(), path := folder / f"{name}.parquet")  # as the report was, so that the types agree
        return _parquet(path)

    if query.file:
        found = compare(database, _parquet(folder / query.file), run, query.reads)
    else:
        found = Comparison("differs", "it is not true") if why_untrue(rows()) else Comparison("agrees")
    if found.outcome == "differs" and query.random:
        return Comparison("not_performed", "its result is not the same, but its SQL is random")
    return found


def _parquet(path: Path) -> str:
    return f"read_parquet({literal(path)}, hive_partitioning = false)"


def _end_with_the_server() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(state: Path, folder: Path) -> int:
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    try:
        (folder / STEPS).write_bytes(
            TypeAdapter(list[ReperformedStep]).dump_json(list(perform(InputStore(state), folder)))
        )
    except Exception as error:  # A traceback could quote a row.
        log_fault("re-performing a report", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
