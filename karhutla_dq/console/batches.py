"""The verdict on each day or named batch, from the ledger. One run in Dagster may hold many of them."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from typing import Literal as OneOf
from typing import NamedTuple

from karhutla_dq.client.connection import Connection
from karhutla_dq.client.waivers import list_waivers, waivers_of_slice
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.checkpoints import CheckpointFile
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.waivers import ListedWaiver, Waiver
from karhutla_dq.sql.nodes import Literal


@dataclass
class BatchVerdict:
    batch: str
    validated_at: datetime
    failed_on: dict[TableName, None] = field(default_factory=dict)
    """The tables whose latest validation of this batch failed a critical rule that no waiver covers."""
    waivers: dict[str, Waiver] = field(default_factory=dict)
    """By their ids: those of its failed rules, and those of its day, which excuse no rule."""

    @property
    def state(self) -> OneOf["failed", "waived", "passed"]:
        return "failed" if self.failed_on else "waived" if self.waivers else "passed"


class _Latest(NamedTuple):
    suite: str
    batch: str
    validated_at: datetime
    snapshot_id: str | None
    results: str | None
    """None unless a critical rule failed."""


class BatchVerdicts:
    def __init__(self, project: Project, warehouse: Connection, tables: Collection[TableName]) -> None:
        names = ", ".join(f"lower({Literal(str(table)).text})" for table in tables) or "NULL"
        found = warehouse.query(f"""
            SELECT table_name, suite, batch, validated_at, snapshot_id, if(failed_critical > 0, results, NULL)
            FROM karhutla_dq_ledger() WHERE partial = 'batch' AND batch IS NOT NULL AND lower(table_name) IN ({names})
            QUALIFY row_number() OVER (PARTITION BY lower(table_name), suite, batch ORDER BY validated_at DESC) = 1
        """).read_all()
        self._by_table: dict[str, list[_Latest]] = defaultdict(list)
        for table, *latest in zip(*(column.to_pylist() for column in found.columns), strict=True):
            self._by_table[fold(table)].append(_Latest(*latest))
        self._project, self._listed = project, cache(partial(list_waivers, warehouse))

    def of(self, file: CheckpointFile, since: datetime) -> list[BatchVerdict]:
        """The batches of a checkpoint's tables and suites that were validated since then, in order."""
        verdicts: dict[str, BatchVerdict] = {}
        for step in file.checkpoint.validations if file.checkpoint else ():
            for latest in self._by_table[fold(str(step.table))]:
                if latest.validated_at >= since and step.suite in (None, latest.suite):
                    verdict = verdicts.setdefault(latest.batch, BatchVerdict(latest.batch, latest.validated_at))
                    verdict.validated_at = max(verdict.validated_at, latest.validated_at)
                    if latest.results:
                        self._add_failure(verdict, step.table, latest, latest.results)
        return [verdicts[batch] for batch in sorted(verdicts)]

    def _add_failure(self, verdict: BatchVerdict, table: TableName, latest: _Latest, results: str) -> None:
        listed: list[ListedWaiver] = [each for each in self._listed() if each.table == table and each.covering]
        failed, covering = [], {}
        if any(each.kind == "rule" for each in listed):
            failed = [each for entry in json.loads(results) if (each := SanitizedResult(**entry)).blocks]
            suites = {file.suite.name: file.suite for file in self._project.suites.of(table) if file.suite}
            covering = waivers_of_slice(listed, suites.get(latest.suite), latest.snapshot_id, failed)
        of_day = (each for each in listed if each.kind == "day" and each.what == latest.batch)
        verdict.waivers |= {each.waiver_id: each for each in (*covering.values(), *of_day)}
        if not covering or any(each.name not in covering for each in failed):
            verdict.failed_on[table] = None
