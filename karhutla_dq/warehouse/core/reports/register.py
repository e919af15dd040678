"""What the manifests of all issued reports say about their release, in the order of issue.

The archive is listed once after a start. A manifest that was read before comes from a file of the local index.
"""

import json
import threading
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from pathlib import Path
from typing import Any

from karhutla_dq.disk import sha256, write_file
from karhutla_dq.protocol.actions import Json, Reply
from karhutla_dq.protocol.evidence import MANIFEST, summary
from karhutla_dq.protocol.keys import Keys
from karhutla_dq.protocol.reports import ListedReport
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.chain import pruned_rows
from karhutla_dq.warehouse.core.archive.store import Archive, issued_reports
from karhutla_dq.warehouse.core.reports.fetch import in_issuing_order, open_report


class Filed(ListedReport):
    """A report as it was issued. Its state is that of that moment."""

    parameters: Json = {}  # noqa: RUF012 (pydantic copies it)
    row_filters: tuple[Json, ...] = ()
    deliver: tuple[str, ...] = ()
    sign_offs_before: int = 0
    """How many sign-offs the ledger held, of any report."""

    @classmethod
    def of(cls, manifest: bytes) -> "Filed":
        return cls.model_validate(json.loads(manifest) | dict(summary(manifest)))


class Release(Reply):
    """What a restatement needs to know of the report that it supersedes. The record of a `prune` keeps it."""

    name: str
    report_id: str
    period: str | None
    approvers: tuple[str, ...]
    subject: str


def subject(parameters: Json, row_filters: Collection[Json], issuer: str, decimals: Collection[str]) -> str:
    """Equal for two runs of a report that answer the same question: the same parameters, over the same rows."""

    def value(name: str, recorded: Any) -> Any:
        if isinstance(recorded, dict):
            return [recorded["first_day"], recorded["last_day"]]
        with suppress(InvalidOperation):
            return Decimal(recorded).as_integer_ratio() if name in decimals else recorded
        return recorded

    withheld = any(None in each["claims"].values() for each in row_filters)
    values = {name: value(name, recorded) for name, recorded in parameters.items()}
    return sha256(json.dumps([values, list(row_filters), issuer if withheld else None], sort_keys=True).encode())


class Register:
    def __init__(self, archive: Archive, audit: Audit, state: Path) -> None:
        self._archive, self._audit, self._state = archive, audit, state
        self._path = state / "index" / "reports.v1.json"
        self._lock = threading.Lock()
        self._filed: dict[str, Filed] | None = None

    def reports(self, name: str | None = None) -> list[Filed]:
        """Oldest first."""
        with self._lock:
            if self._filed is None:
                self._filed = self._load()
            return [each for each in self._filed.values() if name in (None, each.name)]

    @cached_property
    def pruned_releases(self) -> list[Release]:
        """Oldest first. Nothing is pruned while a server runs."""
        kept = (row.get("release") for row in pruned_rows(self._archive, self._state))
        return sorted(map(Release.model_validate_json, filter(None, kept)), key=lambda each: each.report_id)

    def add(self, manifest: bytes) -> None:
        filed = Filed.of(manifest)
        with self._lock:
            if self._filed is not None:
                self._filed[filed.location] = filed

    def reload(self) -> None:
        """Lists the archive again at the next use. Call it when reports may have come or gone unseen."""
        with self._lock:
            self._filed = None

    def _load(self) -> dict[str, Filed]:
        known: dict[str, Filed] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):
            known = {each["location"]: Filed.model_validate(each) for each in json.loads(self._path.read_bytes())}
        keys, filed = Keys(self._state).trusted(), {}
        places = issued_reports(self._archive).keys() - self._audit.pruned().keys()
        for place in in_issuing_order(places, self._audit.issued_reports()) if places else ():
            if place in known:
                filed[place] = known[place]
            elif isinstance(open_report(self._archive, keys, place, {}).about, ListedReport):
                filed[place] = Filed.of(self._archive.read(place + MANIFEST) or b"")
        if filed.keys() != known.keys():
            with suppress(OSError):  # The archive has it all, so this only makes the next start slower.
                saved = json.dumps([each.model_dump(mode="json") for each in filed.values()])
                write_file(self._path, saved.encode(), replace=True)
        return filed
