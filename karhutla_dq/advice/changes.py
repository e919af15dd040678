"""What changed between two versions of a suite. A change that cannot be shown to be as strict counts as weaker."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.controls.config import Measured, is_as_tight
from karhutla_dq.formats.files import read_suite_file
from karhutla_dq.formats.registry import format_of
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.rules.check import holds
from karhutla_dq.rules.rows import CountingCheck, RowCheck
from karhutla_dq.rules.rule import Rule

_HIGHER_IS_STRICTER = {"mostly", "min_value", "strict_min", "strict_max", "strictly", "exact_match", "double_sided"}
_LOWER_IS_STRICTER = {"max_value", "threshold", "multiplier", "or_equal", "ties_okay"}
_FEWER_ROWS = ("neither", "never", "both_values_are_missing", "all_values_are_missing")

Owner = TypeVar("Owner", bound=TableName | None)
"""The table that some rules are for, or None if their file does not say."""


@dataclass(frozen=True)
class Change:
    kind: str
    """removed, loosened, changed, downgraded, tightened, upgraded, added, renamed or unread."""
    name: str
    detail: str
    weakens_gate: bool


def compare_files(project: Project, old: str, new: str) -> list[Change]:
    """Two suite files of one format, table by table. The changes that weaken the gate come first."""
    now, folder = datetime.now().astimezone(), project.suites
    contents = [read_suite_file(Path(path), path) for path in (old, new)]
    # The format is told from the content, since a file may be a nameless pipe.
    one, other = map(format_of, contents)
    if one is not other:
        raise SuiteError(f"{old} is {one.file_kind}, and {new} is {other.file_kind}. Give two of a kind")
    before, after = (
        {table: suite.at(now).rules for table, suite in one(folder).read_alone(content, path).items()}
        for content, path in zip(contents, (old, new), strict=True)
    )
    return weakest_first(compare_tables(before, after))


def weakest_first(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: not change.weakens_gate)


def compare_tables(old: Mapping[Owner, Sequence[Rule]], new: Mapping[Owner, Sequence[Rule]]) -> Iterator[Change]:
    for table in {**old, **new}:
        for change in compare_rules(old.get(table, ()), new.get(table, ())):
            yield replace(change, name=f"{table}, {change.name}") if table else change


def compare_rules(old: Sequence[Rule], new: Sequence[Rule]) -> list[Change]:
    unpaired, pairs = list(new), {}
    for same in (_identical, _same_demand, _same_name, _same_subject):
        for rule in old:
            if rule not in pairs and (partner := next((each for each in unpaired if same(rule, each)), None)):
                pairs[rule] = partner
                unpaired.remove(partner)
    changes = [change for rule in old for change in _changes(rule, pairs.get(rule), new)]
    changes += [Change("added", rule.name, f"{rule.severity}: {rule.check.describe()}", False) for rule in unpaired]
    return changes


def _identical(old: Rule, new: Rule) -> bool:
    return _same_demand(old, new) and old.severity == new.severity and old.name == new.name


def _same_demand(old: Rule, new: Rule) -> bool:
    return old.digest == new.digest


def _same_name(old: Rule, new: Rule) -> bool:
    return old.name == new.name


def _same_subject(old: Rule, new: Rule) -> bool:
    return (old.type, old.check.subjects) == (new.type, new.check.subjects)


def _changes(old: Rule, new: Rule | None, rules: Sequence[Rule]) -> Iterator[Change]:
    # Another critical rule may still demand as much.
    lost = old.critical and not any(rule.critical and _implies(rule, old) for rule in (new, *rules) if rule)
    if new is None:
        yield Change("removed", old.name, f"{old.severity}: {old.check.describe()}", lost)
        return
    if not _same_demand(old, new):
        tighter, looser = _implies(new, old), _implies(old, new)
        kind = "changed" if tighter == looser else "tightened" if tighter else "loosened"
        yield Change(kind, old.name, _differences(old, new), lost and not tighter)
    if old.severity != new.severity:
        yield Change("upgraded" if new.critical else "downgraded", old.name, f"{old.severity} -> {new.severity}", lost)
    if old.name != new.name:
        yield Change("renamed", old.name, f"now {new.name}, so its history starts again", False)


def _implies(strict: Rule, loose: Rule) -> bool:
    """Whether all data that passes `strict` also passes `loose`."""
    if not _same_subject(strict, loose) or strict.code != loose.code or strict.clock.keys() != loose.clock.keys():
        return False
    differing = {name for name in strict.demand | loose.demand if strict.demand.get(name) != loose.demand.get(name)}
    return not differing or (not strict.code and all(_stricter(strict, loose, name) for name in differing))


def _stricter(strict: Rule, loose: Rule, argument: str) -> bool:
    ours, theirs = getattr(strict.check, argument, None), getattr(loose.check, argument, None)
    if isinstance(strict.check, CountingCheck) and isinstance(loose.check, CountingCheck):
        if argument == "nulls_fail":
            return strict.check.nulls_fail
        if argument in ("mostly", "max_unexpected"):
            return _allows_no_more(strict.check, loose.check)
    if argument in ("row_condition", "ignore_row_if"):
        # More rows are stricter only where each row is judged alone and must pass.
        alone = (
            isinstance(strict.check, RowCheck) and type(strict.check).test is RowCheck.test and strict.check.allows_none
        )
        wider = ours is None or (ours in _FEWER_ROWS and (theirs not in _FEWER_ROWS[2:] or ours in _FEWER_ROWS[:2]))
        return alone and "creasing" not in strict.type and wider and theirs not in _FEWER_ROWS[:2]
    if isinstance(strict.check, Measured):
        return argument in ("tolerance", "within") and is_as_tight(str(ours), str(theirs))
    if argument in _HIGHER_IS_STRICTER | _LOWER_IS_STRICTER:
        try:
            return theirs is None or (
                ours is not None and holds(ours, ">=" if argument in _HIGHER_IS_STRICTER else "<=", theirs)
            )
        except TypeError:
            return False
    if not (isinstance(ours, tuple) and isinstance(theirs, tuple)) or "equal_set" in strict.type:
        return False
    if argument in ("value_set", "value_pairs_set", "type_list", "regex_list", "like_pattern_list"):
        each_counts = (
            "_not_" in strict.type or "contain" in strict.type or getattr(strict.check, "match_on", "") == "all"
        )
        return set(ours) >= set(theirs) if each_counts else set(ours) <= set(theirs)
    return argument == "column_set" and not getattr(loose.check, "exact_match", True) and set(ours) >= set(theirs)


def _allows_no_more(strict: CountingCheck, loose: CountingCheck) -> bool:
    """A number of rows and a share cannot be compared, unless the stricter one is none."""
    if strict.max_unexpected is None and loose.max_unexpected is None:
        return strict.mostly >= loose.mostly
    if strict.max_unexpected is None or loose.max_unexpected is None:
        return strict.allows_none
    return strict.max_unexpected <= loose.max_unexpected


def _differences(old: Rule, new: Rule) -> str:
    if old.type != new.type or type(old) is not Rule:  # Other formats do not write GX's arguments.
        before, after = old.check.describe(), new.check.describe()
        return "its SQL" if before == after and old.check.has_users_sql else f"{before} -> {after}"
    names = [name for name in old.demand | new.demand if old.demand.get(name) != new.demand.get(name)]
    return "; ".join(_difference(name, _written(old, name), _written(new, name)) for name in names) or "its code"


def _written(rule: Rule, argument: str) -> Any:
    return rule.clock.get(argument) or rule.config["kwargs"].get(argument, rule.demand.get(argument))


def _difference(argument: str, old: Any, new: Any) -> str:
    if isinstance(old, list) and isinstance(new, list):
        before, after = ({repr(member) for member in members} for members in (old, new))
        moves = [
            f"{verb} {', '.join(sorted(moved))}"
            for verb, moved in (("gains", after - before), ("loses", before - after))
            if moved
        ]
        if moves:
            return f"{argument} {' and '.join(moves)}"
    return f"{argument} {'unset' if old is None else repr(old)} -> {'unset' if new is None else repr(new)}"
