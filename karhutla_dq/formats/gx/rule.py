"""Reads one expectation of a GX suite into a rule. Whatever it does not understand is an error, never a pass."""

import re
from collections.abc import Container, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from karhutla_dq.formats.gx.legacy import upgrade_arguments, upgrade_keys, upgrade_type
from karhutla_dq.names import did_you_mean
from karhutla_dq.rules.check import Check
from karhutla_dq.rules.custom import CustomCheck, CustomTypes
from karhutla_dq.rules.parameters import expression_of, resolve
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.rule import Rule, digest_of
from karhutla_dq.rules.types import TYPES
from karhutla_dq.strict import Strict, explain

MAX_DEPTH = 64

_PARSERS = (None, "pandas", "python", "great_expectations", "great_expectations__experimental__")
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
        hint = (
            did_you_mean(kind, TYPES) or " Name the module of your own type under expectation_modules in project.yaml."
        )
        raise ValueError(f"unknown type {kind[:200]!r}.{hint}")
    try:
        arguments, clock = _resolved(upgrade_arguments(kind, entry.kwargs), parameters, now)
        detail = arguments.pop("result_format", None)
        check = _check(types.get(kind, CustomCheck), arguments)
        result_format = None if detail is None else ResultFormat.model_validate(detail)
    except ValueError as error:
        raise ValueError(f"{kind}: {explain(error)}") from None
    meta = entry.meta or {}
    warns = entry.severity in ("warning", "info") or str(meta.get("severity")).lower() == "warning"
    severity = entry.severity if entry.severity in ("warning", "info") else "warning" if warns else "critical"
    config = {"type": kind, "kwargs": arguments, "meta": meta, "severity": severity}
    config |= {key: value for key in ("description", "notes", "id") if (value := getattr(entry, key)) is not None}
    module = custom.modules.get(kind) if isinstance(custom, CustomTypes) and kind not in TYPES else None
    name = str(meta.get("name") or "") or _derived_name(kind, check)
    code = module.digest if module else ""
    return Rule(name, kind, "warning" if warns else "critical", check, config, result_format, clock, parameters, code)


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
