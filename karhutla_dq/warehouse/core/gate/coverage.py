"""Which faults of a snapshot can be waived, and whether a waiver covers one. Pure functions, which fail closed."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from karhutla_dq.protocol.gate import Reason
from karhutla_dq.protocol.origins import LoadFault
from karhutla_dq.protocol.results import is_number
from karhutla_dq.protocol.waivers import EDITED, WaivedKind, Waiver
from karhutla_dq.rules.rule import Rule
from karhutla_dq.warehouse.core.ledger.validations import Verdict
from karhutla_dq.warehouse.core.ledger.waivers import Number, Overshoot, Terms, WaiverRecord

if TYPE_CHECKING:
    from karhutla_dq.warehouse.core.gate.decision import GatedTable

_LAPSE_IS_NEWS = timedelta(days=7)
_LOW, _HIGH = ("min_value", "lower_threshold", "value"), ("max_value", "upper_threshold", "value")


class FaultName(NamedTuple):
    kind: WaivedKind
    what: str
    suite: str | None = None

    @classmethod
    def of(cls, waiver: Waiver) -> "FaultName":
        return cls(waiver.kind, waiver.what, waiver.suite)


EDIT = FaultName("edit", EDITED)


class Fault(NamedTuple):
    """What is known of a fault that can be waived."""

    verdict: Verdict | None = None
    write_id: str | None = None
    series: int | None = None


@dataclass
class Coverage:
    waivers: dict[FaultName, Waiver] = field(default_factory=dict)
    objections: dict[FaultName, str] = field(default_factory=dict)
    """For a fault that is not covered, why its newest waiver falls short."""


def waivable(gated: "GatedTable") -> dict[FaultName, Fault]:
    """Its edit, its missing days, and the critical rules of its suites that failed without an error."""
    found = {}
    if origin := gated.origin:
        if any(fault.reason is Reason.EDITED for fault in gated.faults):
            found[EDIT] = Fault(write_id=origin.writes[-1].id)
        for day in sorted(gated.later_days.union(*(fault.days for fault in gated.faults))):
            held = gated.days.get(day)
            found[FaultName("day", day)] = Fault(write_id=held[1].id if held else None, series=origin.series.id)
    for suite, verdict in gated.verdicts.items():
        found |= {FaultName("rule", name, suite): Fault(verdict) for name in verdict.waivable}
    return found


def part_played(gated: "GatedTable", identity: str) -> str | None:
    """Why this person is no second person for the snapshot, or None if they are one."""
    if gated.origin and identity in gated.origin.writers:
        return "wrote these contents"
    return "validated these contents" if any(each.run_by == identity for each in gated.verdicts.values()) else None


def coverage(gated: "GatedTable", now: datetime, issuer: str | None = None) -> Coverage:
    """The waiver of each fault. Of several, it prefers one that is not the issuer's, and then the longest-lasting."""
    found, faults = Coverage(), waivable(gated) if gated.waivers else {}
    covering = []
    for record in gated.waivers:
        waiver, name = record.waiver, FaultName.of(record.waiver)
        if name not in faults:
            continue
        if (objection := _objection(record, gated, faults[name], now)) is None:
            covering.append(waiver)
        elif not record.revoked_by and not (waiver.lapses_at and now - waiver.lapses_at > _LAPSE_IS_NEWS):
            found.objections.setdefault(name, f"Waiver {waiver.waiver_id} does not cover it: {objection}")
    for waiver in sorted(
        covering, key=lambda each: (each.approved_by != issuer, not each.until, each.lapses_at or now)
    ):
        found.waivers[FaultName.of(waiver)] = waiver
    return found


def names_of(fault: LoadFault) -> list[FaultName]:
    """What waivers would have to name to cover it all. It is empty if none can."""
    return [EDIT] if fault.reason is Reason.EDITED else [FaultName("day", day) for day in fault.days]


def unwaived(faults: Iterable[LoadFault], covered: Coverage) -> tuple[list[LoadFault], list[Waiver]]:
    """What is left of these faults, and the waivers that cover the rest."""
    left, used = [], dict[FaultName, Waiver]()
    for fault in faults:
        names = names_of(fault)
        used |= {name: covered.waivers[name] for name in names if name in covered.waivers}
        if not names or not all(name in used for name in names):
            days = tuple(day for day in fault.days if FaultName("day", day) not in used)
            left.append(fault.model_copy(update={"days": days}))
    return left, list(used.values())


def covers(record: WaiverRecord, gated: "GatedTable", now: datetime) -> bool:
    fault = waivable(gated).get(FaultName.of(record.waiver))
    return fault is not None and _objection(record, gated, fault, now) is None


def terms_of(name: FaultName, fault: Fault, rule: Rule | None, result: Mapping[str, Any]) -> Terms:
    """The worst that a waiver of this fault covers. `result` has those of the rule's numbers that were seen."""
    if fault.verdict is None:
        return Terms(write_id=fault.write_id, series=fault.series)
    digest = fault.verdict.waivable[name.what].digest
    # A project's own type may mean anything by its numbers, and those of several days are only the last one's.
    if rule and not rule.code and result.get("failed_periods", 1) == 1:
        if rule.type == "reconcile" and "breaks_id" in result:
            return Terms(rule_digest=digest, breaks_id=result["breaks_id"])
        most, overshoot = _counts(rule, result), _overshoot(rule, result)
        if most or overshoot:
            return Terms(rule_digest=digest, most=most, overshoot=overshoot, amount=result.get("amount"))
    return Terms(rule_digest=digest, snapshots=dict(fault.verdict.snapshots), most=_stated_counts(result))


def _objection(record: WaiverRecord, gated: "GatedTable", fault: Fault, now: datetime) -> str | None:
    waiver, terms = record.waiver, record.terms
    if ended := record.ended(now):
        return {
            "revoked": "it was revoked",
            "void": "the archive's waivers are damaged, so it may have been revoked",
            "lapsed": f"it lapsed at the end of {waiver.until}",
        }[ended]
    if part := part_played(gated, waiver.approved_by):
        return f"its approver, {waiver.approved_by}, {part}"
    if fault.verdict:
        return next(_worsenings(terms, fault.verdict, waiver.what), None)
    if fault.write_id != terms.write_id:
        return "the table was edited again" if waiver.kind == "edit" else "the day has been loaded since"
    return "the table has been replaced since" if waiver.until is None and fault.series != terms.series else None


def _worsenings(terms: Terms, verdict: Verdict, rule: str) -> Iterator[str]:
    digest, result = verdict.waivable[rule]
    if digest != terms.rule_digest:
        yield "the rule has changed"
    if terms.snapshots is not None and terms.snapshots != verdict.snapshots:
        yield "it is of other contents, and this failure cannot be measured against that one"
    if terms.breaks_id is not None and terms.breaks_id != result.get("breaks_id"):
        yield "the breaks are not those that its approver saw"
    if any(result.get(key, most + 1) > most for key, most in terms.most.items()):
        yield "more fails than its approver saw"
    if (seen := terms.overshoot) and not (result.get("amount") == terms.amount and _is_no_further(seen, result)):
        yield "the observed value is not between the bound and what its approver saw"


def _is_no_further(seen: Overshoot, result: Mapping[str, Any]) -> bool:
    observed: Any = result.get("observed_value")
    bound: Any = result.get("expected_max" if seen.side == "above" else "expected_min") if seen.moves else seen.bound
    if not (is_number(observed) and is_number(bound)) or result.get("failed_periods", 1) > 1:
        return False
    then, now = Fraction(seen.observed) - Fraction(seen.bound), Fraction(observed) - Fraction(bound)
    return 0 <= now <= then if seen.side == "above" else then <= now <= 0


def _stated_counts(result: Mapping[str, Any]) -> dict[str, Number]:
    return {key: result[key] for key in ("unexpected_count", "missing_count") if key in result}


def _counts(rule: Rule, result: Mapping[str, Any]) -> dict[str, Number]:
    """The counts of what fails. There are none if they do not tell how bad the failure is."""
    counts = _stated_counts(result)
    if "element_count" in result and not rule.demand.get("nulls_fail"):
        counts.pop("missing_count", None)  # These are the NULLs, which the rule lets pass.
    # A count of groups says nothing of how far each is out.
    if not any(counts.values()) or rule.type in ("reconcile", "movement"):
        return {}
    if rule.demand.get("mostly", 1) < 1:
        if "unexpected_percent" not in result:
            return {}
        counts["unexpected_percent"] = result["unexpected_percent"]
    return counts


def _overshoot(rule: Rule, result: Mapping[str, Any]) -> Overshoot | None:
    observed: Any = result.get("observed_value")
    if not is_number(observed):
        return None
    if moves := "expected_min" in result or "expected_max" in result:
        low, high = result.get("expected_min"), result.get("expected_max")
    elif rule.type == "unexpected_rows_expectation":
        low, high = None, 0
    else:
        low, high = (next(filter(is_number, map(rule.demand.get, keys)), None) for keys in (_LOW, _HIGH))
    if high is not None and observed >= high:
        return Overshoot(side="above", observed=observed, bound=high, moves=moves)
    if low is not None and observed <= low:
        return Overshoot(side="below", observed=observed, bound=low, moves=moves)
    return None
