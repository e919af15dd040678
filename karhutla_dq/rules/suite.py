"""Reads a GX suite, of 0.x or 1.x, into rules. Whatever it does not understand is an error, never a pass."""

import json
import os
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.gx.custom import CustomCheck, CustomTypes, find_custom_types
from karhutla_dq.formats.gx.legacy import upgrade_arguments, upgrade_keys, upgrade_type
from karhutla_dq.names import did_you_mean
from karhutla_dq.rules.check import Check
from karhutla_dq.rules.parameters import expression_of, resolve
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.results import jsonable
from karhutla_dq.rules.rule import Rule, digest_of
from karhutla_dq.rules.types import TYPES
from karhutla_dq.strict import Strict, explain

MAX_SUITE_BYTES = 16 * 1024 * 1024
MAX_RULES = 20_000
MAX_DEPTH = 64

_PARSERS = (None, "pandas", "python", "great_expectations", "great_expectations__experimental__")
_FILLER = re.compile(r"^expect_(table_|column_)?|(?<![a-z])(values?|to|be)_|_expectation$")

AnyRule = TypeVar("AnyRule", bound=Rule)


class _Entry(Strict):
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


class _Document(Strict):
    name: str | None = None
    expectations: list[Any]
    suite_parameters: dict[str, Any] | None = None
    meta: Any = None
    notes: Any = None
    id: Any = None


@dataclass(frozen=True, eq=False)
class Suite:
    name: str
    rules: tuple[Rule, ...]
    text: str
    """As it was written."""
    path: Path | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    custom: CustomTypes = field(default_factory=CustomTypes)
    ignored: tuple[str, ...] = ()
    """Columns that its rules do not see: it was written for the table that this one was split from."""

    @property
    def critical(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.critical)

    @cached_property
    def digest(self) -> str:
        return digest_of(sorted({rule.digest for rule in self.critical}))

    @property
    def columns(self) -> frozenset[str] | None:
        """The folded names of the columns whose values its rules read or show, or None for all."""
        if any(rule.columns is None or (rule.result_format and rule.result_format.shows_rows) for rule in self.rules):
            return None
        return frozenset(column for rule in self.rules for column in rule.columns or ())

    def place_of(self, index: int) -> str:
        """Where a rule stands in the file."""
        return f"rule {index + 1}"

    def at(self, now: datetime | None = None, parameters: Mapping[str, Any] | None = None) -> "Suite":
        """With its clock expressions computed afresh, and these parameters in place of its own."""
        if not parameters and not any(rule.uses_clock for rule in self.rules):
            return self
        given = {**self.parameters, **(parameters or {})}
        fresh = parse_suite(self.text.encode(), self.name, given, path=self.path, custom=self.custom, now=now)
        return replace(fresh, ignored=self.ignored)


def load_suite(
    source: Any,
    parameters: Mapping[str, Any] | None = None,
    *,
    modules: tuple[str, ...] = (),
    root: Path | None = None,
    now: datetime | None = None,
) -> Suite:
    """`source` is a path, a dict or a gx.ExpectationSuite. `modules`, under `root`, hold a project's own types."""
    if isinstance(source, Suite):
        return source.at(now, parameters)
    custom = find_custom_types(modules, root)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return parse_suite(
            read_suite_file(path, str(source)), str(source), parameters, path=path, custom=custom, now=now
        )
    if hasattr(source, "to_json_dict") and hasattr(source, "expectations"):
        registered = dict.fromkeys(expectation.expectation_type for expectation in source.expectations)
        source, custom = source.to_json_dict(), CustomTypes({**registered, **custom.modules})
    if not isinstance(source, Mapping):
        raise SuiteError(f"A suite is a path, a dict or a gx.ExpectationSuite, not a {type(source).__name__}")
    try:
        content = json.dumps(dict(source), default=jsonable).encode()
    except (RecursionError, ValueError, TypeError) as error:
        raise SuiteError(f"The suite cannot be written as JSON: {error}") from None
    return parse_suite(content, "The suite", parameters, custom=custom, now=now)


def read_suite_file(path: Path, label: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_SUITE_BYTES + 1)
    except OSError as error:
        raise SuiteError(f"{label} cannot be read: {error.strerror}") from None


def parse_suite(
    content: bytes,
    label: str,
    parameters: Mapping[str, Any] | None = None,
    *,
    path: Path | None = None,
    custom: CustomTypes | None = None,
    now: datetime | None = None,
) -> Suite:
    custom, moment = custom or CustomTypes(), (now or datetime.now()).astimezone()
    try:
        text, written = _decode(content)
        document = _Document.model_validate(upgrade_keys(written))
        if not 0 < len(document.expectations) <= MAX_RULES:
            raise ValueError(
                f"a suite holds from 1 to {MAX_RULES:,} rules, and this has {len(document.expectations):,}"
            )
    except ValueError as error:
        raise SuiteError(f"{label}: {explain(error)}") from None
    given = {**(document.suite_parameters or {}), **jsonable(parameters or {}, finite=False)}
    rules, problems = [], []
    for number, entry in enumerate(document.expectations, 1):
        try:
            rules.append(_rule(entry, given, custom, moment))
        except ValueError as error:
            problems.append(f"{label}, rule {number}: {explain(error)}")
            if len(problems) == 20:
                break
    if problems:
        raise SuiteError("\n".join(problems))
    name = document.name or (path.stem if path else "suite")
    return Suite(name, named_apart(rules, label), text, path, given, custom)


def read_rule(config: Any, *, custom: Container[str] = frozenset()) -> Rule:
    """One `expectation_config` of a published result."""
    try:
        _check_nesting(config)
        if isinstance(config, dict) and str(config.get("type")).endswith("Check"):
            from karhutla_dq.formats.koality.rule import read_published

            entry = _Entry.model_validate(config)
            return read_published(entry.type, entry.kwargs, "warning" if entry.severity == "warning" else "critical")
        return _rule(config, {}, custom, datetime.now().astimezone(), _publishable_types())
    except ValueError as error:
        raise SuiteError(explain(error)) from None


@cache
def _publishable_types() -> dict[str, type[Check]]:
    """With those that come from config/tables.yaml, which no suite file can name."""
    from karhutla_dq.rules.quarantine import QuarantineRate, SplitIsExact
    from karhutla_dq.rules.references import ForeignKey

    return {**TYPES, "foreign_key": ForeignKey, "split_is_exact": SplitIsExact, "quarantine_rate": QuarantineRate}


def _decode(content: bytes) -> tuple[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            keys = sorted(key for key, _ in pairs)
            raise ValueError(f"the key {next(a for a, b in pairwise(keys) if a == b)!r} appears twice")
        return mapping

    if len(content) > MAX_SUITE_BYTES:
        raise ValueError(f"a suite holds at most {MAX_SUITE_BYTES // 2**20} MiB")
    try:
        text = content.decode("utf-8-sig")
        written = json.loads(text, object_pairs_hook=without_repeats)
    except UnicodeDecodeError:
        raise ValueError("it is not in UTF-8: save it in that encoding") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise ValueError(f"a suite nests at most {MAX_DEPTH} levels deep") from None
    if not isinstance(written, dict):
        raise ValueError('a suite is a JSON object with "name" and "expectations"')
    _check_nesting(written)
    return text, written


def _check_nesting(written: Any) -> None:
    level = [written]
    for _ in range(MAX_DEPTH):
        containers = [
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        ]
        if not (level := [member for container in containers for member in container]):
            return
    raise ValueError(f"a suite nests at most {MAX_DEPTH} levels deep")


def _rule(
    written: Any,
    parameters: Mapping[str, Any],
    custom: Container[str],
    now: datetime,
    types: Mapping[str, type[Check]] = TYPES,
) -> Rule:
    if not isinstance(written, dict):
        raise ValueError('a rule is a JSON object with "type" and "kwargs"')
    entry = _Entry.model_validate(upgrade_keys(written))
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


def named_apart(rules: list[AnyRule], label: str) -> tuple[AnyRule, ...]:
    """A name from `meta` must be unique. A derived one that is taken gets a number, in the file's order."""
    taken: dict[str, int] = {}
    for rule in rules:
        if rule.config["meta"].get("name"):
            if rule.name in taken:
                raise SuiteError(f"{label}: two rules are named {rule.name!r}: give each its own meta.name")
            taken[rule.name] = 1
    named = []
    for rule in rules:
        name = rule.name
        while name in taken and not rule.config["meta"].get("name"):
            taken[rule.name] += 1
            name = f"{rule.name}_{taken[rule.name]}"
        taken.setdefault(name, 1)
        named.append(rule if name == rule.name else replace(rule, name=name))
    return tuple(named)
