"""Issues a report: gate, asserts and query in one transaction, then a signed folder in the archive."""

import json
import secrets
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.backends.routing import read_select
from karhutla_dq.disk import make_folder, sha256, unavailable
from karhutla_dq.errors import Code, ConfigError, Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol import evidence
from karhutla_dq.protocol.actions import Json, encode
from karhutla_dq.protocol.gate import Obstacle
from karhutla_dq.protocol.keys import Keys
from karhutla_dq.protocol.reports import ListedReport
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import CANNOT_WRITE, Archive
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.rounding import require_no_rounding
from karhutla_dq.warehouse.core.gate.description import describe_chain
from karhutla_dq.warehouse.core.gate.facts import Decision, Gate
from karhutla_dq.warehouse.core.ledger.history import cited
from karhutla_dq.warehouse.core.reports.circumstances import circumstances
from karhutla_dq.warehouse.core.reports.sign_off import SignOffs

_ROW_GROUP_BYTES = 32 * 2**20


KeepInputs = Callable[[Reading, Report, Decision, Json], Json]
"""Keeps the tables behind a report, given its manifest so far. Gives the manifest's `kept_inputs`."""
WriteCopies = Callable[[Path, Report, Json, Callable[[], None]], None]
"""Adds CSV or xlsx copies to a report's folder, given its manifest and a function that raises once it is cancelled."""


class Issuer:
    def __init__(
        self,
        project: Project,
        archive: Archive,
        gate: Gate,
        audit: Audit,
        sign_offs: SignOffs,
        keep_inputs: KeepInputs,
        write_copies: WriteCopies,
    ) -> None:
        self._keep_inputs = keep_inputs
        self._write_copies = write_copies
        self._project = project
        self._archive = archive
        self._gate = gate
        self._audit = audit
        self.sign_offs = sign_offs
        self._drafts = project.state / "drafts"
        shutil.rmtree(self._drafts, ignore_errors=True)

    def decide(self, reading: Reading, name: str) -> Decision:
        return self._gate.decide_report(
            reading, name, report := self._permitted(reading.access, name), self._gate.values(report, {})
        )

    def issue(
        self,
        reading: Reading,
        name: str,
        given: Mapping[str, Any],
        reason: str | None = None,
        instead: Callable[[Json, Path], ListedReport | None] = lambda manifest, folder: None,
    ) -> ListedReport:
        """`given` are the values of its parameters. A closed gate or a false assert raises `Refused`.

        `instead` sees the results before they are signed. If it gives an earlier report, nothing is issued.
        """
        report = self._permitted(reading.access, name)
        try:
            values = report.values(given, datetime.now(self._project.settings.timezone))
        except ConfigError as error:
            raise Refused(Status.INVALID_ARGUMENT, str(error), Code.BAD_REQUEST) from None
        decision = self._gate.decide_report(reading, name, report, values)
        used = {sql: read_select(self._project.sources, sql).parameters for sql in report.queries}
        if cause := report.misused_parameter(chain(*used.values())):
            raise ConfigError(f"config/reports.yaml: {name}: {cause}")

        def parameters(sql: str) -> pa.Table:
            return pa.table({key: [values[fold(key)]] for key in used[sql]})

        def query(sql: str) -> pa.RecordBatchReader:
            return reading.report_query(sql, parameters(sql)).reader

        if decision.problems:
            reasons = "".join(f"\n  {each.table}: {each.reason}: {each.message}" for each in decision.problems)
            raise Refused(
                Status.FAILED_PRECONDITION, f"The gate is closed for report {name!r}:{reasons}", Code.GATE_CLOSED
            )
        validations = list(self._validations(reading, decision))
        answers = {check.name: why_untrue(query(check.sql)) for check in report.asserts}
        if untrue := [f"\n  assert {check!r} {why.cause}. {why.next_step}" for check, why in answers.items() if why]:
            raise Refused(
                Status.FAILED_PRECONDITION, f"Report {name!r} is not issued:{''.join(untrue)}", Code.ASSERT_FAILED
            )
        manifest = _manifest(reading, name, report, values, decision, validations)
        manifest |= circumstances(reading, report)
        behind = describe_chain(self._gate.ledger, reading, decision)
        manifest["chain"] = [json.loads(encode(table, exclude_defaults=True)) for table in behind]
        manifest["waivers"] = [json.loads(encode(each)) for each in decision.waivers]
        texts = {evidence.SQL: report.sql, evidence.VALIDATIONS: json.dumps(validations, indent=1)}
        texts |= {file.label: file.suite.text for file, _, current in decision.grounds if file.suite and current}
        with unavailable(CANNOT_WRITE):
            make_folder(self._drafts)
            with tempfile.TemporaryDirectory(dir=self._drafts) as scratch:
                folder = Path(scratch, manifest["report_id"])
                for label, text in texts.items():
                    (folder / label).parent.mkdir(parents=True, exist_ok=True)
                    (folder / label).write_bytes(text.encode())
                manifest["rows"] = write_result(query(report.sql), folder / evidence.RESULT)
                manifest["sheets"] = list(_write_sheets(report, query, folder))
                for sql in report.queries:
                    require_no_rounding(reading, sql, parameters(sql))
                reading.confirm_unchanged()
                require_key(report, pq.read_schema(folder / evidence.RESULT))
                if earlier := instead(manifest, folder):
                    return earlier
                manifest |= self.sign_offs.terms(manifest, report, reason)
                self._write_copies(folder, report, manifest, reading.check_interrupt)
                if report.keep_inputs:
                    manifest["kept_inputs"] = self._keep_inputs(reading, report, decision, manifest)
                with self.sign_offs.filing(name) as register:
                    # Another report may have been released while the query ran.
                    terms = self.sign_offs.terms(manifest, report, reason)
                    if terms["supersedes"] != manifest["supersedes"]:
                        manifest |= terms
                        self._write_copies(folder, report, manifest, reading.check_interrupt)  # A cover sheet names it.
                    content = evidence.sign(folder, manifest, Keys(self._project.state).signer())
                    issued = evidence.summary(content)
                    self._archive.put_folder(issued.location, folder, last=evidence.MANIFEST)
                    register(content)
        facts = issued.model_dump(include={"name", "report_id", "location", "manifest_sha256"})
        self._audit.add(
            "report_run", reading.access.caller, {*decision.snapshots, *(each.table for each in behind)}, facts
        )
        return issued

    def _permitted(self, access: Access, name: str) -> Report:
        report = self._gate.report(name)
        if not set(report.roles) & access.roles:
            reason = f"Report {name!r} needs one of the roles {', '.join(report.roles)}"
            raise Refused(Status.PERMISSION_DENIED, f"{reason}, and {access.caller.identity} has none of them")
        return report

    def _validations(self, reading: Reading, decision: Decision) -> Iterator[Json]:
        for file, verdict, current in decision.grounds:
            validation = cited(self._gate.ledger, reading, verdict.link)
            if validation is None or file.suite is None:
                reason = f"The validation for {file.label} is missing from the archive or altered ({verdict.link.key})."
                raise Refused(Status.FAILED_PRECONDITION, f"{reason} Run `karhutla-dq archive verify`; validate again.")
            # A warning may have been edited since, and its words would then describe what was never checked.
            described = {rule.name: rule.description for rule in file.suite.critical if rule.digest in verdict.covered}
            yield validation | {"suite_file": file.label if current else None, "critical_rules": described}


def _manifest(
    reading: Reading, name: str, report: Report, values: Json, decision: Decision, validations: list[Json]
) -> Json:
    """All that is known before the query runs."""
    now = datetime.now(UTC)
    return {
        "format": evidence.FORMAT,
        "report_id": f"{now:%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(4)}",
        "name": name,
        "run_by": reading.access.caller.identity,
        "issued_at": now.isoformat(),
        "parameters": as_recorded(values),
        "snapshot_id": one_snapshot(decision.snapshots),
        "snapshots": {str(table): seen for table, seen in decision.snapshots.items()},
        "bindings": {str(table): reading.binding(table) for table in decision.snapshots},
        "views": {str(view): definition for view, definition in sorted(decision.views.items())},
        "asserts": [{"name": check.name, "sql": check.sql, "passed": True} for check in report.asserts],
        "dq_validation_ids": [each["validation_id"] for each in validations],
        "gate": {"enabled": bool(decision.max_age), "dq_max_age_seconds": decision.max_age.total_seconds()},
    }


def one_snapshot(snapshots: dict[TableName, str | None]) -> str:
    """A lone table's own id, or a hash of them all."""
    ids = [seen or "" for seen in snapshots.values()]
    return ids[0] if len(ids) == 1 else sha256(" ".join(ids).encode())


def as_recorded(values: dict[str, Any]) -> Any:
    """Parameters' values, as a manifest holds them."""
    return json.loads(json.dumps(values, default=_exactly))


def _exactly(value: date | Decimal) -> str:
    return value.isoformat() if isinstance(value, date) else f"{value:f}"


def require_key(report: Report, result: pa.Schema) -> None:
    columns = set(map(fold, result.names))
    if missing := [column for column in report.key if fold(column) not in columns]:
        raise ConfigError(f"config/reports.yaml: key names {missing[0]!r}, which is not a column of the report")


def why_untrue(reader: pa.RecordBatchReader) -> Obstacle | None:
    """What is wrong with an assert's answer, without the answer itself."""
    values = []
    if reader.schema.types != [pa.bool_()]:
        return Obstacle(cause="must give one BOOLEAN column", next_step="Mend it in config/reports.yaml.")
    for batch in reader:
        values += batch[0][:2].to_pylist()
        if len(values) > 1:
            step = "Wrap it in bool_and(...) in config/reports.yaml."
            return Obstacle(cause="gave several rows, and must give one", next_step=step)
    if values == [True]:
        return None
    cause = "is false" if values == [False] else "is NULL" if values else "gave no row"
    return Obstacle(cause=cause, next_step="Look into the data.")


def _write_sheets(report: Report, query: Callable[[str], pa.RecordBatchReader], folder: Path) -> Iterator[Json]:
    """Gives each sheet's entry in the manifest. Its file goes by its number, since its name may be any text."""
    for number, (name, sql) in enumerate(report.sheets.items(), 1):
        file = f"sheets/{number}.parquet"
        (folder / file).parent.mkdir(exist_ok=True)
        yield {"name": name, "sql": sql, "file": file, "rows": write_result(query(sql), folder / file)}


def require_distinct_columns(result: pa.Schema) -> None:
    if twice := [name for name, count in Counter(map(fold, result.names)).items() if count > 1]:
        raise Refused(Status.INVALID_ARGUMENT, f"The report has two columns named {twice[0]!r}. Rename one with AS.")


def write_result(reader: pa.RecordBatchReader, path: Path) -> int:
    require_distinct_columns(reader.schema)
    try:
        writer = pq.ParquetWriter(path, reader.schema, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise Refused(Status.INVALID_ARGUMENT, f"Parquet cannot hold a column: cast it in the SQL. {error}") from None
    rows, size, group = 0, 0, []
    with writer:
        for batch in reader:
            group.append(batch)
            rows, size = rows + batch.num_rows, size + batch.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                size, group = 0, []
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return rows
