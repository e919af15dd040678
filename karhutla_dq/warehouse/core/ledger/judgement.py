"""What the server makes of a published result: which suite, what it covered, and whether it was of the whole table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.registry import read_rule
from karhutla_dq.names import TableName, fold
from karhutla_dq.protocol.publishing import Publish, PublishedRule
from karhutla_dq.protocol.results import (
    UNKNOWN_RULE,
    RuleLabel,
    SanitizedResult,
    is_number,
    label_of,
    label_of_unreviewed,
    sanitize,
)
from karhutla_dq.rules.failure import ErrorCode
from karhutla_dq.rules.rows import CountingCheck
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite, SuiteFile
from karhutla_dq.rules.types.records import RecordCheck
from karhutla_dq.rules.types.values import NullCheck
from karhutla_dq.warehouse.core.catalog.origins import Origin
from karhutla_dq.warehouse.core.ledger.basis import Basis
from karhutla_dq.warehouse.core.ledger.runner_view import Reads, RunnerView

_PARTIAL = {
    "batch": "It is of one slice of the table.",
    "row_filter": "The runner has a row filter on a table that it read. Validate as one who has none.",
    "sample": "Its row counts are not the table's. Validate every row.",
    "uncounted": "It does not say how many rows it is of. Send `rows`, or add a rule on the row count.",
}
_UNCOUNTED = (
    "A rule with max_unexpected or nulls_fail counts as failed, since its result does not show that it passed. Publish"
    " its counts, and for nulls_fail on several columns set ignore_row_if to skip each row with any missing value."
)
_NOTHING = Reads([], set(), None)


@dataclass
class JudgedValidation:
    suite: str | None
    results: list[SanitizedResult] = field(default_factory=list)
    covered: set[str] = field(default_factory=set)
    covers_suite: bool = False
    failed_digests: dict[str, str] = field(default_factory=dict)
    """The digest of each of the file's critical rules that failed with no error, by its name."""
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
    batch_from: list[str] = field(default_factory=list)
    """The folded columns that chose its rows."""
    basis: Basis | None = None
    """What would make it out of date. None unless it had every rule of its suite."""

    contents: str | None = None
    """The same for two snapshots with the same rows. None for a table on another engine."""
    origin: Origin | None = None
    """The snapshot's, which the write log forgets once the table moves on."""

    def failed(self, severity: str) -> int:
        return sum(not entry.success and entry.severity == severity for entry in self.results)


@dataclass(frozen=True)
class _Recognised:
    """What is known of a published rule before its result is read."""

    rule: Rule | None
    """The suite file's if it matches one, and None if it is no rule that we know."""
    covers: bool
    """It is one of the file's critical rules."""
    label: RuleLabel
    reads: Reads | None
    """None if the runner cannot have run it."""


class Judge:
    """Judges results that list the same rules as `first`, as a suite's slices do. It reads those rules once."""

    def __init__(
        self,
        first: Publish,
        own: RunnerView,
        files: Sequence[SuiteFile],
        reads_of: Callable[[Rule], Reads | None],
        now: datetime,
        breaks_key: Callable[[], bytes],
    ) -> None:
        self._own, self._files, self._breaks_key = own, files, breaks_key
        self.suite = next(
            (file.suite for file in files if file.suite and file.suite.name == first.result.suite_name), None
        )
        reviewed_rules, columns = _Reviewed(self.suite, now), {fold(name): name for name in own.columns}
        self._rules = []
        for entry in first.result.results:
            published = _parse(entry, self.suite)
            same_code = published and (first.code or {}).get(published.type, published.code) == published.code
            reviewed = reviewed_rules.claim(published) if published and same_code else None
            rule = reviewed or published
            named = reviewed or (published and reviewed_rules.namesake(published))
            label = label_of(named) if named else label_of_unreviewed(published, columns) if published else UNKNOWN_RULE
            covers = reviewed is not None and reviewed.critical
            self._rules.append(_Recognised(rule, covers, label, reads_of(rule) if rule else None))
        self.has_every_rule = not reviewed_rules.unclaimed

    def judge(self, publish: Publish, *, keep_observed: bool = True) -> JudgedValidation:
        suite, own = self.suite, self._own
        found = JudgedValidation(suite.name if suite else None)
        counts: set[int | None] = {publish.rows}
        repeats: dict[str, list[int]] = defaultdict(list)
        filtered = not own.whole
        for entry, known in zip(publish.result.results, self._rules, strict=True):
            rule, reads = known.rule, known.reads or _NOTHING
            verdict = _verdict(entry, rule)
            if verdict is None and _UNCOUNTED not in found.notes:
                found.notes.append(_UNCOUNTED)
            kept = sanitize(
                known.label,
                (rule or entry).severity,
                bool(verdict),
                _error(entry, known),
                entry.result or {},
                masked_tags=reads.masked_tags,
                keep_observed=keep_observed and reads.untagged is not None,
                columns=own.columns,
            )
            sees_all = own.whole and all(other.whole for other in reads.others)
            if sees_all and not kept.error and "breaks_digest" in (entry.result or {}):
                kept = kept.with_breaks_id(entry.result or {}, self._breaks_key())
            found.results.append(kept)
            if reads.untagged and "observed_value" in kept.result:
                for table, columns in reads.untagged.items():
                    found.observed_from.setdefault(table, set()).update(columns)
            if rule is None:
                continue
            repeats[rule.digest].append(len(found.results) - 1)
            counts.add(rule.table_rows(entry.result or {}))
            filtered |= not sees_all
            if rule.critical:
                said = publish.reads or {}
                found.reads |= {o.table: o.snapshot_id if o.is_view else said.get(o.table) for o in reads.others}
            if known.covers:
                found.covered.add(rule.digest)
        _fail_contradictions(found, list(repeats.values()), publish.result.hides_a_failure())
        named = Counter(entry.name for entry in found.results)
        found.failed_digests = {
            entry.name: known.rule.digest
            for entry, known in zip(found.results, self._rules, strict=False)
            if known.rule and known.covers and entry.blocks and not entry.error and named[entry.name] == 1
        }
        found.covers_suite = suite is not None and all(rule.digest in found.covered for rule in suite.critical)
        found.partial = _partial(publish.batch, filtered, counts - {None}, own.rows)
        found.notes += _notes(found, suite, self._files)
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


def _verdict(entry: PublishedRule, rule: Rule | None) -> bool | None:
    """Whether it passed, or None if the result cannot tell. GX ignores a rule's `meta`, so there the counts decide."""
    if rule is None or not isinstance(check := rule.check, CountingCheck) or not check.from_meta or entry.error:
        return bool(entry.success)
    counts = {key: value for key, value in (entry.result or {}).items() if is_number(value) and value >= 0}
    rows, unexpected, missing = (counts.get(f"{kind}_count") for kind in ("element", "unexpected", "missing"))
    if rows is None or unexpected is None:
        return None if entry.success else False
    if not entry.success and not unexpected:
        return False
    if check.nulls_fail and "null_count" not in counts and not isinstance(check, NullCheck):
        skips_any = isinstance(check, RecordCheck) and check.ignore_row_if.startswith(("any", "either"))
        if missing is None or (len(check.subjects) > 1 and not skips_any):
            return None
    missing = missing or 0
    if unexpected + missing > rows:
        return False
    return check.allows(unexpected + missing, rows) if check.nulls_fail else check.allows(unexpected, rows - missing)


def _error(entry: PublishedRule, known: _Recognised) -> ErrorCode | None:
    rule, error = known.rule, entry.error
    if rule is None:
        return error
    if known.reads is None:
        return ErrorCode.QUERY_FAILED
    if known.reads.masked_tags:
        return ErrorCode.MASKED_COLUMN
    # A project's own type may mean anything by its numbers.
    if entry.success and not error and not rule.code and contradicts_a_pass(rule, entry.result or {}):
        return ErrorCode.CONTRADICTORY
    return error


def contradicts_a_pass(rule: Rule, result: Mapping[str, Any]) -> bool:
    """Whether a result's own numbers show that its rule failed. They cannot show that it passed."""
    if rule.check.from_meta:
        return False  # its numbers are its verdict
    stated = {key: float(value) for key, value in result.items() if is_number(value)}
    demand = {key: float(value) for key, value in rule.demand.items() if is_number(value)}
    if unexpected := stated.get("unexpected_count"):
        mostly = demand.get("mostly", 1)
        if "element_count" not in stated:
            return mostly == 1
        examined = stated["element_count"] - stated.get("missing_count", 0)
        return examined <= 0 or (examined - unexpected) / examined < mostly
    if (observed := stated.get("observed_value")) is None:
        return False
    if rule.type == "unexpected_rows_expectation":
        return observed > 0
    low, high = (demand.get(bound, demand.get("value", observed)) for bound in ("min_value", "max_value"))
    return not low <= observed <= high


def _fail_contradictions(found: JudgedValidation, repeats: list[list[int]], hides_a_failure: bool) -> None:
    """`repeats` has, for each rule, the places of its results. A rule that both passed and failed has failed."""
    failure = {"success": False, "error": ErrorCode.CONTRADICTORY}
    for places in repeats:
        passed = [place for place in places if found.results[place].success]
        for place in passed if len(passed) < len(places) else ():
            found.results[place] = found.results[place].model_copy(update=failure)
    # Kept as a failure, not refused: a refusal would leave an earlier pass standing.
    if hides_a_failure and not found.failed("critical"):
        found.results.append(sanitize(UNKNOWN_RULE, "critical", False, ErrorCode.CONTRADICTORY, {}))


def _partial(batch: str | None, filtered: bool, counts: set[int | None], rows: int) -> str | None:
    if batch is not None:
        return "batch"
    if filtered:
        return "row_filter"
    if not counts:
        return "uncounted"
    return None if counts == {rows} else "sample"


def _notes(found: JudgedValidation, suite: Suite | None, files: Sequence[SuiteFile]) -> list[str]:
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
    for tags in sorted({entry.tag for entry in found.results if entry.tag}):
        notes.append(f"Rules read columns that are masked for the runner. Add {tags} to `unmask` in its role.")
    if unjudged := [entry.name for entry in found.results if entry.unjudged]:
        notes.append(f"These controls have too little history, and were not judged: {', '.join(unjudged[:20])}.")
    if any(entry.error is ErrorCode.CONTRADICTORY for entry in found.results):
        notes.append("It contradicts itself, which counts as a failure. Publish the result as the validator gave it.")
    return notes
