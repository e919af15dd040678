"""What the server makes of a published result: which suite, what it covered, and whether it was of the whole table."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from karhutla_dq.errors import SuiteError
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.suites import SuiteFile
from karhutla_dq.rules.failure import ErrorCode
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite, read_rule
from karhutla_dq.warehouse.record import sanitize
from karhutla_dq.warehouse.record.payload import Publish, PublishedResult, PublishedRule, belies_a_pass

_PARTIAL = {
    "batch": "It is of one slice of the table.",
    "row_filter": "The runner has a row filter on a table that it read. Validate as one who has none.",
    "sample": "Its row counts are not the table's. Validate every row.",
    "uncounted": "It does not say how many rows it is of. Send `rows`, or add a rule on the row count.",
}


@dataclass(frozen=True)
class Sight:
    """A table as the runner sees it. Columns are keyed by their folded names."""

    table: TableName
    snapshot_id: str
    rows: int
    columns: Mapping[str, str]
    """With their types, by their own spelling."""
    tagged: frozenset[str]
    masks: Mapping[str, tuple[str, str]]
    whole: bool
    is_view: bool = False
    """A view that a rule reads through. Its `snapshot_id` stands for its definition."""


Columns = Mapping[TableName, frozenset[str]]
"""Folded names."""


@dataclass(frozen=True)
class Beyond:
    """What a rule reads besides the columns that it names."""

    tables: list[Sight]
    """Other tables, and the views on the way to them."""
    columns: Columns
    """Of those tables and of its own."""


@dataclass
class Judgement:
    suite: str | None
    results: list[dict[str, Any]] = field(default_factory=list)
    """Sanitized."""
    covered: set[str] = field(default_factory=set)
    covers_suite: bool = False
    partial: str | None = None
    reads: dict[TableName, str | None] = field(default_factory=dict)
    """The other tables that critical rules read, and the snapshots that the runner gave for them."""
    observed_from: dict[TableName, set[str]] = field(default_factory=dict)
    """The folded columns behind the observed values that were kept. They may be tagged later."""
    views: dict[TableName, str] = field(default_factory=dict)
    """The views that reports read, each with the id of its definition at the time."""
    notes: list[str] = field(default_factory=list)
    batch: str | None = None
    """The slice's label, if the table has such a slice."""
    basis: dict[str, Any] | None = None
    """What would make it out of date. None unless it had every rule of its suite."""

    def failed(self, severity: str) -> int:
        return sum(not entry["success"] and entry["severity"] == severity for entry in self.results)


@dataclass(frozen=True)
class _Recognised:
    """What is known of a published rule before its result is read."""

    rule: Rule | None
    reviewed: Rule | None
    others: list[Sight]
    words: dict[str, Any]
    untagged: Columns | None
    """All that it reads, if none of that is tagged."""
    barred: dict[str, Any] | None
    """Its error, if the runner cannot have evaluated it."""


class Judge:
    """Judges results that list the same rules as `first`, as a suite's slices do. It reads those rules once."""

    def __init__(
        self,
        first: PublishedResult,
        own: Sight,
        files: Sequence[SuiteFile],
        beyond_of: Callable[[Rule], Beyond | None],
        now: datetime,
    ) -> None:
        """`beyond_of` gives None if the runner cannot have run the rule's SQL."""
        self._own, self._files = own, files
        self.suite = next((file.suite for file in files if file.suite and file.suite.name == first.suite_name), None)
        reviewed_rules, columns = _Reviewed(self.suite, now), {fold(name): name for name in own.columns}
        self._rules = []
        for entry in first.results:
            published = _parse(entry, self.suite)
            reviewed = published and reviewed_rules.claim(published)
            rule = reviewed or published
            beyond = beyond_of(rule) if rule else None
            others, untagged = beyond.tables if beyond else [], _columns_read(rule, own, beyond)
            words = sanitize.label(reviewed or (published and reviewed_rules.namesake(published)), published, columns)
            words["severity"] = rule.severity if rule else "warning" if entry.calls_itself_a_warning else "critical"
            self._rules.append(_Recognised(rule, reviewed, others, words, untagged, _barred(rule, own, beyond)))
        self.has_every_rule = not reviewed_rules.unclaimed

    def judge(self, publish: Publish, *, keep_observed: bool = True) -> Judgement:
        suite, own = self.suite, self._own
        found = Judgement(suite.name if suite else None)
        counts: set[int | None] = {publish.rows}
        repeats: dict[str, list[dict[str, Any]]] = defaultdict(list)
        filtered = not own.whole
        for entry, known in zip(publish.result.results, self._rules, strict=True):
            rule, result = known.rule, entry.result or {}
            error = known.barred or {"error": _error(entry, rule)}
            kept: dict[str, Any] = known.words | {
                "success": bool(entry.success) and error["error"] is None,
                **error,
                "result": sanitize.numbers(result, keep_observed=keep_observed and known.untagged is not None),
            }
            found.results.append(kept)
            for table, columns in (known.untagged or {}).items() if "observed_value" in kept["result"] else ():
                found.observed_from.setdefault(table, set()).update(columns)
            if rule is None:
                continue
            repeats[rule.digest].append(kept)
            counts.add(rule.table_rows(result))
            filtered |= not all(other.whole for other in known.others)
            if rule.critical:
                said = publish.reads or {}
                found.reads |= {o.table: o.snapshot_id if o.is_view else said.get(o.table) for o in known.others}
            if known.reviewed and known.reviewed.critical:
                found.covered.add(known.reviewed.digest)
        _fail_contradictions(found, list(repeats.values()), publish.result.hides_a_failure())
        found.covers_suite = suite is not None and all(rule.digest in found.covered for rule in suite.critical)
        found.partial = _partial(publish.batch, filtered, counts - {None}, own.rows)
        found.notes = _notes(found, suite, self._files)
        return found


class _Reviewed:
    """The suite file's rules, to be matched with published ones."""

    def __init__(self, suite: Suite | None, now: datetime) -> None:
        self._now = now
        self._by_name = {rule.name: rule for rule in suite.rules} if suite else {}
        self.unclaimed = set(self._by_name)
        self._by_subject: dict[tuple[str, ...], list[Rule]] = defaultdict(list)
        self._by_digest: dict[str, list[Rule]] = defaultdict(list)
        for rule in self._by_name.values():
            self._by_subject[rule.type, *rule.named_columns].append(rule)
            self._by_digest[rule.digest].append(rule)

    def claim(self, published: Rule) -> Rule | None:
        """A file can make one demand twice, under two names or severities. Each result then stands for one."""
        alike = self._by_subject.get((published.type, *published.named_columns), ())
        matching = self._by_digest.get(published.digest) or [
            rule for rule in alike if rule.matches(published, self._now)
        ]
        best = max(
            matching,
            key=lambda rule: (rule.name in self.unclaimed, rule.severity == published.severity, rule.critical),
            default=None,
        )
        if best:
            self.unclaimed.discard(best.name)
        return best

    def namesake(self, published: Rule) -> Rule | None:
        """The file's rule of which this is a variant, so that an overridden threshold keeps its history."""
        rule = self._by_name.get(published.name)
        return rule if rule and (rule.type, rule.column) == (published.type, published.column) else None


def _parse(entry: PublishedRule, suite: Suite | None) -> Rule | None:
    try:
        return read_rule(entry.expectation_config, custom=suite.custom if suite else frozenset())
    except SuiteError:
        return None


def _barred(rule: Rule | None, own: Sight, beyond: Beyond | None) -> dict[str, Any] | None:
    if rule is None:
        return None
    if beyond is None:
        return {"error": ErrorCode.QUERY_FAILED.value}
    named = rule.columns or ()
    tags = {tag for column, (tag, mask) in own.masks.items() if column in named and not rule.survives(column, mask)}
    for sight in (own, *beyond.tables):
        tags |= {tag for column, (tag, _) in sight.masks.items() if column in beyond.columns.get(sight.table, ())}
    return {"error": ErrorCode.MASKED_COLUMN.value, "tag": ", ".join(sorted(tags))} if tags else None


def _columns_read(rule: Rule | None, own: Sight, beyond: Beyond | None) -> Columns | None:
    """None unless they are known, and all exist and are untagged."""
    if rule is None or beyond is None:
        return None
    read = {}
    for sight in (own, *(other for other in beyond.tables if not other.is_view)):
        named = rule.columns if sight is own and rule.columns else frozenset()
        read[sight.table] = named | beyond.columns.get(sight.table, frozenset())
        if not read[sight.table] <= set(map(fold, sight.columns)) - sight.tagged:
            return None
    return read


def _error(entry: PublishedRule, rule: Rule | None) -> str | None:
    error = entry.error
    # A project's own type may mean anything by its numbers.
    if rule and entry.success and not error and not rule.code and belies_a_pass(rule, entry.result or {}):
        return ErrorCode.CONTRADICTORY.value
    return error


def _fail_contradictions(found: Judgement, repeats: list[list[dict[str, Any]]], hides_a_failure: bool) -> None:
    failure = {"success": False, "error": ErrorCode.CONTRADICTORY.value}
    for same_rule in repeats:
        if not all(entry["success"] for entry in same_rule):
            for entry in same_rule:
                entry.update(failure if entry["success"] else {})
    # Kept as a failure, not refused: a refusal would leave an earlier pass standing.
    if hides_a_failure and not found.failed("critical"):
        found.results.append(sanitize.label(None, None, {}) | {"severity": "critical", **failure, "result": {}})


def _partial(batch: str | None, filtered: bool, counts: set[int | None], rows: int) -> str | None:
    if batch is not None:
        return "batch"
    if filtered:
        return "row_filter"
    if not counts:
        return "uncounted"
    return None if counts == {rows} else "sample"


def _notes(found: Judgement, suite: Suite | None, files: Sequence[SuiteFile]) -> list[str]:
    notes = []
    if suite is None:
        names = ", ".join(repr(file.suite.name) for file in files if file.suite) or "none"
        notes.append(f"Its suite_name is not one of this table's suites ({names}), so it cannot open the gate.")
    elif missed := [rule.name for rule in suite.critical if rule.digest not in found.covered]:
        notes.append(f"It does not cover these critical rules as the suite file has them: {', '.join(missed[:20])}.")
    if found.partial:
        notes.append(f"It neither opens nor closes the gate. {_PARTIAL[found.partial]}")
    if unsaid := [str(table) for table, snapshot_id in found.reads.items() if snapshot_id is None]:
        notes.append(f"Critical rules read {', '.join(unsaid)}. To open the gate, give each one's snapshot in `reads`.")
    for tags in sorted({entry["tag"] for entry in found.results if "tag" in entry}):
        notes.append(f"Rules read columns that are masked for the runner. Add {tags} to `unmask` in its role.")
    if any(entry["error"] == ErrorCode.CONTRADICTORY.value for entry in found.results):
        notes.append("It contradicts itself, which counts as a failure. Publish the result as the validator gave it.")
    return notes
