"""The words of the gate's refusals, and the command that mends each. Nothing here decides anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote

from karhutla_dq.names import TableName, counted, first_few
from karhutla_dq.project.partitions import day_ranges
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.origins import LoadFault, Write
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.waivers import WaivedKind
from karhutla_dq.rules.quarantine import parts_of, source_of
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.suite import Suite
from karhutla_dq.warehouse.core.gate.coverage import FaultName
from karhutla_dq.warehouse.core.ledger.waivers import Terms

_MOST_NAMED = 5


@dataclass(frozen=True)
class NextSteps:
    """Sentences that say what to do about one table."""

    table: TableName
    config: TableConfig
    is_split: bool

    def validate(self, first: str = "") -> str:
        return self._run("validate", first)

    def catch_up(self, first: str = "") -> str:
        """For data or rules that are newer than the validation. They outdate the table's split too, if it has one."""
        if not self.config.quarantine:
            return self.validate(first)
        return NextSteps(parts_of(self.table).valid, self.config, True)._run("run", first)

    def create(self, spelling_hint: str) -> str:
        if self._is_declared:
            return f"Load it with {self._command('run')}."
        return self.catch_up(f"{spelling_hint} Load it, then".lstrip())

    def repair(self, failed: Sequence[SanitizedResult], suite: Suite) -> str:
        if any(entry.type == "split_is_exact" and not entry.error for entry in failed):
            return f"Split the source again with {self._command('run --force --only')}."
        if any(entry.type == "quarantine_rate" and not entry.error for entry in failed):
            # The valid table's own rows are sound, and it holds the source's new rows only after another split.
            source = quote(str(source_of(self.table)))
            why = f"`karhutla-dq explain {source}` tells why rows are set aside."
            return f"{why} Mend them in the source, then run {self._command('run')}."
        by_row = {rule.name for rule in suite.critical if isinstance(rule.check, RowCheck)}
        if self.config.quarantine and all(entry.name in by_row and not entry.error for entry in failed):
            return f"Its bad rows are set aside, so read {parts_of(self.table).valid} in its place."
        why = f"{self._command('explain')} tells why."
        if self.config.dbt and self.config.built_from:
            return f"{why} Mend that, build it again with dbt, then run {self._command('run')}."
        if self._is_declared:
            what = "its file" if self.config.file else "its source"
            return f"{why} Mend {what}, then run {self._command('run')}."
        return self.catch_up(f"{why} Mend that, then")

    def mend(self, faults: Sequence[LoadFault]) -> str:
        if any(fault.undeclared for fault in faults):
            return "Read another table, or list this one in config/tables.yaml. `karhutla-dq lint` shows where."
        if all(fault.reason is Reason.DATA_CHANGED for fault in faults):
            return self.catch_up()
        if (dbt := self.config.dbt) and dbt.built_from and any(fault.reason is Reason.STALE for fault in faults):
            is_unseen = self.config.duckdb and not dbt.shows_when_stale
            same_rows = f" If that gives the same rows, use {self._command('run --force --only')}." if is_unseen else ""
            return f"Build it again with dbt, then run {self._command('run')}.{same_rows}"
        if not self._is_declared:
            return self.catch_up("Build it again, then")
        reasons, run = {fault.reason for fault in faults}, self._command("run")
        if self.config.as_built:
            return f"Build it again, from its inputs as they are now, with {self._command('run --force --only')}."
        if Reason.EDITED in reasons or Reason.INCOMPLETE not in reasons:
            return f"{'Split' if self.is_split else 'Build' if self.config.sql else 'Load'} it again with {run}."
        if any(fault.days for fault in faults):
            no_rows = "A day that has no file goes under `no_file_on` or, once it has failed, gets a header alone"
            return f"Once each file is there and sound, run {run}. {no_rows}."
        return f"Mend its source, then run {run}."

    def rebuild(self, earlier: TableName) -> str:
        """For a table that holds an earlier snapshot of another, which can no longer be validated."""
        if self._is_declared:
            return f"Once {earlier} passes, build {self.table} again with {self._command('run --force --only')}."
        return f"Once {earlier} passes, empty or replace {self.table}, fill it again, and validate it."

    def waive(self, fault: FaultName, earlier_snapshot: str | None) -> str:
        which = f" --snapshot {earlier_snapshot[:12]}" if earlier_snapshot else ""
        until = " --until DATE" if fault.kind == "rule" else ""
        command = f"karhutla-dq waive {quote(str(self.table))} {quote(fault.what)}{which} --reason TEXT{until}"
        return f"Or an approver can accept it with `{command}`."

    @property
    def _is_declared(self) -> bool:
        return self.is_split or not self.config.external

    def _run(self, words: str, first: str) -> str:
        return f"{first + ' run' if first else 'Run'} {self._command(words)}."

    def _command(self, words: str) -> str:
        return f"`karhutla-dq {words} {quote(str(self.table))}`"


def replace_view(view: TableName) -> str:
    drop = quote(f"DROP VIEW {view}")
    return f"Run `karhutla-dq sql --as loader {drop}`, then `karhutla-dq run {quote(str(view))}`."


def cause_of(fault: LoadFault) -> str:
    return f"{fault.cause} {first_few(day_ranges(fault.days), _MOST_NAMED)}" if fault.days else fault.cause


def edits(latest: Sequence[Write], count: int) -> str:
    """The writes that a waiver of an edit accepts."""
    each = (
        f"{write.kind}{'' if write.rows is None else ' of ' + counted(write.rows, 'row')}"
        f" by {write.by} at {write.at:%Y-%m-%d %H:%M:%S} UTC"
        for write in latest
    )
    what = "a write" if count == 1 else f"{count:,} writes"
    some = f". The last {len(latest)}" if count > len(latest) else ""
    return f"It holds {what} that its declared load did not make{some}: {'; '.join(each)}."


def reach_of_waiver(kind: WaivedKind, terms: Terms) -> str:
    """What a waiver on these terms covers. It holds no observed value."""
    if kind != "rule":
        return "These writes, and no later edit." if kind == "edit" else "This day alone, until it is loaded."
    if terms.snapshots is not None:
        return "This rule as it is, on this snapshot alone, since a worse failure could not be told from this one."
    if terms.breaks_id is not None:
        return "This rule as it is, on any snapshot, while the same groups break by the same amounts."
    words = {
        "unexpected_count": "at most {:,} failing, whichever they are",
        "missing_count": "at most {:,} missing",
        "unexpected_percent": "a failing share of at most {:.6g}%",
    }
    limits = [words[key].format(most) for key, most in terms.most.items()]
    if terms.overshoot:
        limits.append(f"an observed value no further {terms.overshoot.side} its bound")
    return f"This rule as it is, on any snapshot, with {' and '.join(limits)}."


def failed(results: Sequence[SanitizedResult]) -> str:
    return f"failed {critical_rules([_failure(entry) for entry in results])}"


def critical_rules(names: Sequence[str]) -> str:
    return f"the critical rule{'s' * (len(names) > 1)} {first_few(names, _MOST_NAMED)}"


def _failure(entry: SanitizedResult) -> str:
    if entry.tag:
        return f"{entry.name} (the verifier's role needs `unmask` of {entry.tag})"
    if "amount" in entry.result:
        return f"{entry.name} (on the amount {entry.result['amount']})"
    return f"{entry.name} (error: {entry.error})" if entry.error else entry.name
