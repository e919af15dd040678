"""What changed between two versions of a config file. Any key that is not listed here as safe counts as weaker."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from karhutla_dq.advice.changes import Change
from karhutla_dq.project.policy import Subject
from karhutla_dq.project.reports import Assert

_SHOWN = 160
_ANY = "*"

Place = tuple[str, ...]
"""A config file's name, and then the keys that lead to a value."""


def _fewer(old: Any, new: Any) -> bool:
    return set(new or ()) <= set(old or ())


def _more(old: Any, new: Any) -> bool:
    return _fewer(new, old)


def _lower(old: Any, new: Any) -> bool:
    return bool(new < old)


def _higher(old: Any, new: Any) -> bool:
    return bool(new > old)


def _added(old: Any, new: Any) -> bool:
    return old is None


def _removed(old: Any, new: Any) -> bool:
    return new is None


def _younger(old: timedelta, new: timedelta) -> bool:
    """0 turns the gate off."""
    return bool(new) and (not old or new < old)


# Each tells, from the old value and the new, whether the new one is at least as strict. None stands for an absent key.
_STRICTER: dict[str, Callable[[Any, Any], bool]] = {
    "project dq_max_age": _younger,
    "project dbt not_reproducible": _fewer,
    "tables tables * as_built": _lower,
    "tables tables * built_from": _more,
    "tables tables * no_file_on": _fewer,
    "reports reports * allow_row_filters": _lower,
    "reports reports * approvers": lambda old, new: Counter(old) <= Counter(new),
    "reports reports * deliver": _fewer,
    "reports reports * asserts *": _added,
    "reports reports * keep_inputs": lambda old, new: (new or timedelta()) >= (old or timedelta()),
    "reports reports * requires": _more,
    "reports reports * roles": _fewer,
    "policy roles * catalogs *": _fewer,
    "policy roles * row_filters *": _added,
    "policy roles * select_only": _higher,
    "policy roles * unmask": _fewer,
    "policy subjects *": _fewer,
    "classification columns *": _added,
    "classification tags *": _added,
    "classification tags * keep_last": _lower,
    "classification tags * mask": lambda old, new: new in ("redact", "null") and old not in ("redact", "null"),
    "identity oidc": _removed,
    "identity oidc algorithms": _fewer,
    "identity oidc leeway": _lower,
    "archive s3 lock": _added,
    "archive s3 lock mode": lambda old, new: new == "compliance",
    "archive s3 lock retain": _higher,
}
# No verdict depends on these. Where one is a whole entry, only its coming or going is meant, and not its keys.
_HARMLESS = (
    "project idle_timeout",
    "project sensor_interval",
    "tables tables * batches *",
    "tables tables * description",
    "reports reports * auto",
    "reports reports * copies",
    "reports reports * description",
    "reports reports * key",
    "reports reports * formats *",
    "reports reports * parameters * description",
    "policy resource_groups *",
    "policy resource_groups * *",
    "policy roles *",  # A role does nothing until a subject has it.
    "policy roles * resource_group",
    "classification tags * description",
    "sources sources * poll",
)
# These become rules, and are compared as such.
_RULES = ("tables tables * references", "tables tables * controls", "tables tables * quarantine max_rate")


def compare_values(place: Place, old: Any, new: Any) -> Iterator[Change]:
    """The changes at and under one place of a config file. A value is None if it is absent."""
    if any(_matches(pattern, place) for pattern in _RULES):
        return
    before, after = _members(old), _members(new)
    if before is not None and after is not None:
        for key in before | after:
            yield from compare_values((*place, str(key)), before.get(key), after.get(key))
    elif isinstance(old, tuple) and after is not None and not old:
        yield from compare_values(place, {}, new)
    elif isinstance(new, tuple) and before is not None and not new:
        yield from compare_values(place, old, {})
    elif old != new:
        yield _judged(place, old, new)


def name_of(place: Place) -> str:
    """As in: config/tables.yaml, warehouse.main.loans > sql."""
    file, *keys = place
    keys = keys[1:] if keys[:1] == [file] else keys
    return f"config/{file}.yaml" + (f", {' > '.join(keys)}" if keys else "")


def _matches(pattern: str, place: Place) -> bool:
    steps = pattern.split()
    return len(steps) == len(place) and all(step in (_ANY, key) for step, key in zip(steps, place, strict=True))


def _members(value: Any) -> dict[Any, Any] | None:
    """The parts of a value, by the names that pair them with another version's. None if it is compared whole."""
    match value:
        case BaseModel():
            return {field.alias or name: getattr(value, name) for name, field in type(value).model_fields.items()}
        case Mapping():
            return dict(value)
        case (Assert(), *_):
            return {check.name: check for check in value}
        case (Subject(), *_):
            roles: dict[str, tuple[str, ...]] = {}
            for subject in value:
                who = _written(subject.match)
                roles[who] = roles.get(who, ()) + subject.roles
            return roles
    return None


def _judged(place: Place, old: Any, new: Any) -> Change:
    kind = "added" if old is None else "removed" if new is None else "changed"
    stricter = next((test for pattern, test in _STRICTER.items() if _matches(pattern, place)), None)
    weaker = not any(_matches(pattern, place) for pattern in _HARMLESS) and not (stricter and stricter(old, new))
    if kind == "changed" and stricter and stricter(old, new) != stricter(new, old):
        kind = "loosened" if weaker else "tightened"
    return Change(kind, name_of(place), _difference(old, new), weaker)


def _difference(old: Any, new: Any) -> str:
    if old is None or new is None:
        return _shortened(_written(new if old is None else old), 0)
    if isinstance(old, tuple) and isinstance(new, tuple):
        gained, lost = ([each for each in one if each not in other] for one, other in ((new, old), (old, new)))
        moves = [f"{verb} {', '.join(map(_written, few))}" for verb, few in (("gains", gained), ("loses", lost)) if few]
        if moves:
            return " and ".join(moves)
    before, after = _written(old), _written(new)
    if before == after:
        return "only in its white space"
    same = next((at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), len(before))
    start = max(min(same, len(after)) - _SHOWN // 4, 0) if max(len(before), len(after)) > _SHOWN else 0
    return f"{_shortened(before, start)} -> {_shortened(after, start)}"


def _shortened(text: str, start: int) -> str:
    return f"{'...' * bool(start)}{text[start : start + _SHOWN]}{'...' * (len(text) > start + _SHOWN)}"


def _written(value: Any) -> str:
    """On one line, much as a config file has it."""
    match value:
        case BaseModel():
            given = (name for name in type(value).model_fields if name in value.model_fields_set)
            return _written({name: getattr(value, name) for name in given})
        case Mapping():
            return "{" + ", ".join(f"{key}: {_written(member)}" for key, member in value.items()) + "}"
        case bool() | None:
            return json.dumps(value)
        case timedelta():
            seconds = value.total_seconds()
            units = ((86400, "d"), (3600, "h"), (60, "m"))
            size, unit = next(((size, unit) for size, unit in units if seconds % size == 0), (1, "s"))
            return f"{seconds / size:.12g}{unit}" if seconds else "0"
        case list() | tuple() if type(value) in (list, tuple):
            return f"[{', '.join(map(_written, value))}]"
    return " ".join(str(value).split())
