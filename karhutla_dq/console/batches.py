"""The verdict on each day or named batch, from the ledger. One run in Dagster may hold many of them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from karhutla_dq.client.connection import Connection
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.checkpoints import CheckpointFile
from karhutla_dq.sql.nodes import Literal


@dataclass(frozen=True)
class BatchVerdict:
    batch: str
    validated_at: datetime
    failed_on: list[TableName]
    """The tables whose latest validation of this batch failed a critical rule."""


class BatchVerdicts:
    def __init__(self, latest: list[tuple[str, str, str, bool, datetime]]) -> None:
        self._by_table: dict[str, list[tuple[str, str, bool, datetime]]] = defaultdict(list)
        for row in latest:
            self._by_table[fold(row[0])].append(row[1:])

    def of(self, file: CheckpointFile, since: datetime) -> list[BatchVerdict]:
        """The batches of a checkpoint's tables and suites that were validated since then, in order."""
        times: dict[str, datetime] = {}
        failed: dict[str, dict[TableName, None]] = defaultdict(dict)
        for step in file.checkpoint.validations if file.checkpoint else ():
            for suite, batch, has_failed, at in self._by_table[fold(str(step.table))]:
                if at >= since and step.suite in (None, suite):
                    times[batch] = max(at, times.get(batch, at))
                    failed[batch] |= {step.table: None} if has_failed else {}
        return [BatchVerdict(batch, at, list(failed[batch])) for batch, at in sorted(times.items())]


def batch_verdicts(warehouse: Connection, tables: Collection[TableName]) -> BatchVerdicts:
    names = ", ".join(f"lower({Literal(str(table)).text})" for table in tables) or "NULL"
    found = warehouse.query(f"""
        SELECT min(table_name), suite, batch, arg_max(failed_critical, validated_at) > 0, max(validated_at)
        FROM karhutla_dq_ledger() WHERE partial = 'batch' AND batch IS NOT NULL AND lower(table_name) IN ({names})
        GROUP BY lower(table_name), suite, batch""").read_all()
    return BatchVerdicts(list(zip(*(column.to_pylist() for column in found.columns), strict=True)))
