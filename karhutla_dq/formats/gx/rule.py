"""Reads one expectation of a GX suite into a rule. Whatever it does not understand is an error, never a pass."""

import re
from collections.abc import Container, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from karhutla_dq.formats.gx.legacy import upgrade_arguments, upgrade_keys, upgrade_type
from karhutla_dq.names import did_you_mean
from karhutla_dq.rules.check import META_ARGUMENTS, Check
from karhutla_dq.rules.custom import CustomCheck, CustomTypes
from karhutla_dq.rules.parameters import expression_of, resolve
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.rows import CountingCheck
from karhutla_dq.rules.rule import Rule, digest_of
from karhutla_dq.rules.types import TYPES
from karhutla_dq.rules.types.values import ExpectColumnValuesToBeNull
from karhutla_dq.strict import Strict, explain

MAX_DEPTH = 64

_PARSERS = (None, "pandas", "python", "great_expectations", "great_expectations__experimental__")
_SENSES = (
    r"(?<![a-z])(not?|nto|non|never)(?![a-z])|not(?=be|null|match|in)",
    "decr",
    "incr",
    "_min",
    "_max",
    "less",
    "greater",
)
_FILLER = re.compile(r"^expect_(table_|column_)?|(?<![a-z])(values?|to|be)_|_expectation$")


class Expectation(Strict):
    """A rule as GX writes it. Rules of every format are published in this shape."""

    type: str
    kwargs: dict[str, Any] = Field(default_factory=dict)
    meta: dict[str, Any] | None = None
    severity: Annotated[Literal["critical", "warning", "info", "none"], BeforeValidator(lambda s: str(s).lower())] = (
        "none"
    )
    description: str | None = None
    notes: Any = None
    id: Any = None
    rendered_content: Any = None


def limit_nesting(written: Any) -> None:
    level = [written]
    for _ in range(MAX_DEPTH):
        containers = [
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        ]
        if not (level := [member for container in containers for member in container]):
            return
    raise ValueError(f"a suite nests at most {MAX_DEPTH} levels deep")


def parse_rule(
    written: Any,
    parameters: Mapping[str, Any] | None = None,
    custom: Container[str] = (),
    now: datetime | None = None,
    types: Mapping[str, type[Check]] = TYPES,
) -> Rule:
    """Raises ValueError. `custom` names the project's own types, and `types` holds the built-in ones."""
    parameters, now = parameters or {}, (now or datetime.now()).astimezone()
    if not isinstance(written, dict):
        raise ValueError('a rule is a JSON object with "type" and "kwargs"')
    entry = Expectation.model_validate(upgrade_keys(written))
    kind = upgrade_type(entry.type)
    if kind not in types and kind not in custom:
        own = "For a type of your own, name its module under expectation_modules in project.yaml."
        raise ValueError(f"unknown type {kind[:200]!r}.{did_you_mean(kind, _of_same_sense(kind))} {own}")
    meta = entry.meta or {}
    try:
        arguments, clock = _resolved(upgrade_arguments(kind, entry.kwargs), parameters, now)
        detail = arguments.pop("result_format", None)
        declared = types.get(kind, CustomCheck)
        check = _check(declared, arguments | _meta_arguments(declared, meta, arguments))
        result_format = None if detail is None else ResultFormat.model_validate(detail)
    except ValueError as error:
        raise ValueError(f"{kind}: {explain(error)}") from None
    warns = entry.severity in ("warning", "info") or str(meta.get("severity")).lower() == "warning"
    severity = entry.severity if entry.severity in ("warning", "info") else "warning" if warns else "critical"
    config = {"type": kind, "kwargs": arguments, "meta": meta, "severity": severity}
    config |= {key: value for key in ("description", "notes", "id") if (value := getattr(entry, key)) is not None}
    module = custom.modules.get(kind) if isinstance(custom, CustomTypes) and kind not in TYPES else None
    name = str(meta.get("name") or "") or _derived_name(kind, check)
    code = module.digest if module else ""
    return Rule(name, kind, "warning" if warns else "critical", check, config, result_format, clock, parameters, code)


def _of_same_sense(kind: str) -> list[str]:
    """The built-in types that may be what a misspelt one means. None of them demands the opposite."""

    def senses(name: str) -> list[bool]:
        return [bool(re.search(sense, name.lower())) for sense in _SENSES]

    return [name for name in TYPES if senses(name) == senses(kind)]


def _meta_arguments(declared: type[Check], meta: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Our own arguments in a rule's meta. One that is misspelt or misplaced would be ignored, so it is refused."""
    for key in meta.keys() - {"name", "severity", *META_ARGUMENTS}:
        from difflib import get_close_matches

        if near := get_close_matches(key[:40].lower(), META_ARGUMENTS, 1, cutoff=0.88):
            raise ValueError(f"meta has the key {key!r}. Did you mean {near[0]!r}?")
    given = {name: meta[name] for name in META_ARGUMENTS if meta.get(name) is not None}
    for name in META_ARGUMENTS:
        if name in arguments and declared is not CustomCheck:
            raise ValueError(f"{name} goes in the rule's meta, not in its kwargs")
        if name in given and not issubclass(declared, CountingCheck):
            raise ValueError(f"{name} is only for the built-in rules that judge each row")
    if given.get("nulls_fail") and declared is ExpectColumnValuesToBeNull:
        raise ValueError("with nulls_fail, no row could pass")
    return given


def _resolved(
    arguments: dict[str, Any], parameters: Mapping[str, Any], now: datetime
) -> tuple[dict[str, Any], dict[str, str]]:
    """The arguments with each $PARAMETER computed, and the expressions among them that read the clock."""
    clock = {}
    for name, argument in arguments.items():
        if (expression := expression_of(argument)) is not None:
            # GX 0.x stored a parameter's last value beside it, as "$PARAMETER.name".
            stored = {key.removeprefix("$PARAMETER."): value for key, value in argument.items() if key != "$PARAMETER"}
            arguments[name] = resolve(expression, {**stored, **parameters}, lambda: now)
            if re.search(r"\bnow\s*\(", expression) and expression.strip() not in parameters:
                clock[name] = expression
    return arguments, clock


def _check(declared: type[Check], arguments: dict[str, Any]) -> Check:
    if arguments.get("row_condition") and arguments.get("condition_parser") not in _PARSERS:
        raise ValueError(f"condition_parser {arguments['condition_parser']!r} is not supported: use pandas' syntax")
    fields = declared.model_fields
    # GX writes null for an argument that was left out.
    unset = {name for name, value in arguments.items() if value is None and name in fields and name != "exact_match"}
    unset = {name for name in unset if not fields[name].is_required()} | {"condition_parser"}
    # GX 0.x's profilers wrote `mostly: 1.0` on statistics too. It asks for nothing there.
    if arguments.get("mostly", 0) in (1, None) and "mostly" not in fields:
        unset.add("mostly")
    return declared.model_validate({name: value for name, value in arguments.items() if name not in unset})


def _derived_name(kind: str, check: Check) -> str:
    variant = check.variant()
    return "_".join([*check.subjects, _FILLER.sub("", kind), *([digest_of(variant)[:6]] if variant else [])])
