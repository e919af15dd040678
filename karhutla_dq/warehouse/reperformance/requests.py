"""Answers `dq_report_reperform`. The work itself is done by a child process, so it never holds up the server."""

import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from karhutla_dq.disk import sha256, unavailable
from karhutla_dq.errors import Refused, Status, log_fault
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol import evidence
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.address import private_folder
from karhutla_dq.protocol.keys import Keys, signed_by
from karhutla_dq.protocol.reperformance import Outcome, Reperform, Reperformance, ReperformedStep
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive, download
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.facts import Decision
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.reperformance.record import FORMAT, KeptInputs
from karhutla_dq.warehouse.status.figures import FigureStore

EVENT = "report_reperformed"
STEPS = "steps.json"
RECORD = "record.json"

_SWEEP_SECONDS = 60
_POLL_SECONDS = 0.1
_WORST_FIRST: tuple[Outcome, ...] = ("differs", "not_performed", "agrees")


class Reperformer:
    """Keeps reports' inputs until their term, and re-performs one report at a time."""

    def __init__(self, project: Project, archive: Archive, audit: Audit, figures: FigureStore) -> None:
        self._project, self._archive, self._audit, self._figures = project, archive, audit, figures
        self._store = InputStore(project.state)
        self._turn = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._sweep, name="kept-inputs", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def keep(self, reading: Reading, report: Report, decision: Decision, manifest: Json) -> Json:
        from karhutla_dq.warehouse.reperformance.keeping import keep_inputs

        return keep_inputs(self._store, self._figures, reading, report, decision, manifest)

    def reperform(self, caller: Caller, request: Reperform, check_stop: Callable[[], None]) -> Reperformance:
        place = evidence.location(request.name, request.report_id)
        content = self._signed_manifest(place)
        self._store.drop_expired()
        while not self._turn.acquire(timeout=_POLL_SECONDS):
            check_stop()
        try:
            with unavailable("The report cannot be re-performed"), self._store.in_use():
                record, steps = self._perform(place, content, check_stop)
        finally:
            self._turn.release()
        outcome = next(each for each in _WORST_FIRST if any(step.outcome == each for step in steps))
        named = {each: [step.name for step in steps if step.outcome == each] for each in _WORST_FIRST[:2]}
        facts = request.model_dump() | {"manifest_sha256": sha256(content), "outcome": outcome} | named
        self._audit.add(EVENT, caller, (each.table for each in record.tables), facts)
        return Reperformance(name=request.name, report_id=request.report_id, outcome=outcome, steps=steps)

    def _signed_manifest(self, place: str) -> bytes:
        content = self._archive.read(place + evidence.MANIFEST)
        if place in self._audit.pruned():
            raise Refused(Status.FAILED_PRECONDITION, f"The inputs of {place} are gone: the report was pruned.")
        if content is None:
            raise Refused(Status.NOT_FOUND, f"There is no {place}. `karhutla-dq report list` shows those issued.")
        signature = self._archive.read(place + evidence.SIGNATURE) or b""
        if not signed_by(content, signature, Keys(self._project.state).trusted()):
            raise _damaged(place, evidence.MANIFEST)
        if evidence.summary(content).location != place:
            raise _damaged(place, evidence.MANIFEST)
        return content

    def _perform(
        self, place: str, content: bytes, check_stop: Callable[[], None]
    ) -> tuple[KeptInputs, list[ReperformedStep]]:
        manifest = json.loads(content)
        written = self._signed_record(place, manifest)
        record = KeptInputs.model_validate(json.loads(written))
        for kept in record.tables:
            for piece in kept.pieces:
                check_stop()
                if not self._store.is_sound(piece.sha256):
                    raise _inputs_damaged(place, f"a piece of {kept.table}")
        with tempfile.TemporaryDirectory(dir=private_folder(self._project, "drafts")) as scratch:
            folder = Path(scratch)
            (folder / RECORD).write_bytes(written)
            (folder / evidence.MANIFEST).write_bytes(content)
            for file in (evidence.VALIDATIONS, *filter(None, (query.file for query in record.queries))):
                if self._archive.read(place + file, 0, 1) is None:
                    raise _damaged(place, file)
                download(self._archive, place + file, folder / file)
                if sha256(folder / file) != manifest["files"][file]:
                    raise _damaged(place, file)
            self._run_child(folder, check_stop)
            return record, TypeAdapter(list[ReperformedStep]).validate_json((folder / STEPS).read_bytes())

    def _signed_record(self, place: str, manifest: Json) -> bytes:
        if not (kept := manifest.get("kept_inputs")):
            advice = "Give the report `keep_inputs` in config/reports.yaml, for its later runs."
            raise Refused(Status.FAILED_PRECONDITION, f"The inputs of {place} were not kept. {advice}")
        until = datetime.fromisoformat(kept["until"])
        if until <= datetime.now(UTC):
            cause = f"their term ended at {until:%Y-%m-%d %H:%M:%S} UTC"
            raise Refused(Status.FAILED_PRECONDITION, f"The inputs of {place} are gone: {cause}.")
        if (written := self._store.record(manifest["report_id"])) is None:
            cause = "they were pruned or deleted before their term. An earlier backup may have them"
            raise Refused(Status.FAILED_PRECONDITION, f"The inputs of {place} are gone: {cause}.")
        if sha256(written) != kept["sha256"]:
            raise _inputs_damaged(place, "their record")
        if json.loads(written)["format"] > FORMAT:
            raise Refused(
                Status.FAILED_PRECONDITION, f"The inputs of {place} have a newer format. Upgrade karhutla-dq."
            )
        return written

    def _run_child(self, folder: Path, check_stop: Callable[[], None]) -> None:
        """Its output could quote a row, so it goes nowhere. It ends by itself once its input is closed."""
        module = "karhutla_dq.warehouse.reperformance.child"
        command = [sys.executable, "-P", "-m", module, str(self._project.state), str(folder)]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet) as child:
            try:
                while child.poll() is None:
                    check_stop()
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(_POLL_SECONDS)
            finally:
                child.kill()
        if child.returncode:
            advice = "It may lack memory or disk space. The warehouse's log may tell more."
            raise Refused(Status.UNAVAILABLE, f"The re-performance stopped with status {child.returncode}. {advice}")

    def _sweep(self) -> None:
        is_first = True
        while is_first or not self._closed.wait(_SWEEP_SECONDS):
            try:
                self._store.drop_expired(strays=is_first)
            except OSError as error:
                log_fault("deleting kept inputs", error)
            is_first = False


def _damaged(place: str, file: str) -> Refused:
    reason = f"{place} is damaged: {file} is not the one that was signed. Run `karhutla-dq archive verify`."
    return Refused(Status.FAILED_PRECONDITION, reason)


def _inputs_damaged(place: str, what: str) -> Refused:
    reason = (
        f"The kept inputs of {place} are damaged: {what} is missing or changed. Copy .karhutla/inputs from a backup."
    )
    return Refused(Status.FAILED_PRECONDITION, reason)
