"""Reads a GX suite, of 0.x or 1.x, from a file, a dict or a gx.ExpectationSuite."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.files import MAX_SUITE_BYTES, read_suite_file
from karhutla_dq.formats.gx.custom import find_custom_types
from karhutla_dq.formats.gx.legacy import upgrade_keys
from karhutla_dq.formats.gx.rule import MAX_DEPTH, limit_nesting, parse_rule
from karhutla_dq.rules.custom import CustomTypes
from karhutla_dq.rules.results import jsonable
from karhutla_dq.rules.suite import MAX_RULES, Suite, named_apart
from karhutla_dq.strict import Strict, explain


class _Document(Strict):
    name: str | None = None
    expectations: list[Any]
    suite_parameters: dict[str, Any] | None = None
    meta: Any = None
    notes: Any = None
    id: Any = None


@dataclass(frozen=True, eq=False)
class GxSuite(Suite):
    def place_of(self, index: int) -> str:
        return f"rule {index + 1}"

    def at(self, now: datetime | None = None, parameters: Mapping[str, Any] | None = None) -> Suite:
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
            rules.append(parse_rule(entry, given, custom, moment))
        except ValueError as error:
            problems.append(f"{label}, rule {number}: {explain(error)}")
            if len(problems) == 20:
                break
    if problems:
        raise SuiteError("\n".join(problems))
    name = document.name or (path.stem if path else "suite")
    return GxSuite(name, named_apart(rules, label), text, path, given, custom)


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
    limit_nesting(written)
    return text, written
