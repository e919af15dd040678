"""Writes docs/config.md from the declarations, for `make docs`. A key's meaning is the docstring below its field."""

import ast
import inspect
import json
import re
from datetime import timedelta
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from zoneinfo import ZoneInfo

from pydantic.fields import FieldInfo

from karhutla_dq import environment
from karhutla_dq.config_files import Duration, OneOrMore, Table
from karhutla_dq.durations import MAX_DAYS
from karhutla_dq.formats.controls.config import Tolerance
from karhutla_dq.markdown import table
from karhutla_dq.project.alerts import Alerts
from karhutla_dq.project.archive import ArchiveConfig
from karhutla_dq.project.checkpoints import Checkpoint
from karhutla_dq.project.classification import Classification
from karhutla_dq.project.identity import Identity
from karhutla_dq.project.partitions import CalendarDay
from karhutla_dq.project.policy import Policy
from karhutla_dq.project.read_options import Texts
from karhutla_dq.project.reports import Reports
from karhutla_dq.project.settings import Settings
from karhutla_dq.project.sources import Sources
from karhutla_dq.project.tables import Tables
from karhutla_dq.rules.check import ColumnName, FullName
from karhutla_dq.strict import Strict

# Each file's model, and the page that has examples of it.
_FILES: dict[str, tuple[type[Strict], str]] = {
    "project.yaml": (Settings, "project.md"),
    "tables.yaml": (Tables, "project.md"),
    "reports.yaml": (Reports, "reports.md"),
    "checkpoints/NAME.yaml": (Checkpoint, "checkpoints.md"),
    "alerts.yaml": (Alerts, "alerts.md"),
    "sources.yaml": (Sources, "sources.md"),
    "policy.yaml": (Policy, "access.md"),
    "classification.yaml": (Classification, "access.md"),
    "identity.yaml": (Identity, "server.md"),
    "archive.yaml": (ArchiveConfig, "archive.md"),
}
_INTRODUCTION = f"""\
# Config keys

This page is generated from the code. It lists every key of the files in a project's `config/` folder, and then the
[environment variables](#environment-variables). Every file is optional, and so is every key that is not marked as
required. An unknown key is an error, which `karhutla-dq lint` finds. The files in `config/checks/` are
[Koality's](koality.md).

| Type | Written as |
|---|---|
| table | A full name, `catalog.schema.table`, such as `warehouse.main.loans` |
| duration | A number and its unit, such as `90s`, `30m`, `26h` or `7d`, up to `{MAX_DAYS}d` |
| day | `2024-01-31` |
| time zone | `UTC`, or a place such as `Asia/Jakarta` |
| tolerance | An amount such as `0.01`, or a percentage such as `0.1%` |
| list | `[a, b]`. Where it says "one or a list", a single value needs no brackets |
| map | Names of your choice, each with a value, as in `{{ a: 1, b: 2 }}` |
| section | More keys, which the link leads to |
"""
_VARIABLES = "## Environment variables\n\n[Airflow](airflow.md) lists those of OpenLineage.\n"
_TYPES: dict[Any, str] = {
    str: "text",
    int: "whole number",
    float: "number",
    bool: "`true` or `false`",
    Any: "any value",
    ZoneInfo: "time zone",
    Duration: "duration",
    CalendarDay: "day",
    Table: "table",
    FullName: "table",
    ColumnName: "column",
    Texts: "one or a list of text",
    Tolerance: "tolerance",
}
_LIMITS = {"ge": "from {}", "le": "to {}", "max_length": "at most {:,}"}


def page() -> str:
    contents = ", ".join(f"[{name}](#{_anchor(name)})" for name in _FILES)
    parts = [_INTRODUCTION, f"The files are {contents}.\n"]
    for name, (model, guide) in _FILES.items():
        parts += [f"## {name}\n", f"{inspect.getdoc(model)}\nSee the [examples]({guide}).\n", *_keys(model, ())]
    variables = [each for each in vars(environment).values() if isinstance(each, environment.Variable)]
    rows = [(f"`{each.name}`", each.default and f"`{each.default}`", each.meaning) for each in variables]
    return "\n".join([*parts, _VARIABLES, table(("Variable", "Default", "Meaning"), rows)])


def _keys(model: type[Strict], place: tuple[str, ...]) -> list[str]:
    """The table of a model's keys, and then a section for each key that has keys of its own."""
    hints, meanings = get_type_hints(model, include_extras=True), _docstrings(model)
    rows, sections = [], []
    for name, field in model.model_fields.items():
        key = field.alias or name
        title = ": ".join((*place, key))
        kind = _type(hints[name], f"[section](#{_anchor(title)})") + _limits(field)
        rows.append((f"`{key}`", kind, _default(field), meanings.get(name, "")))
        for inner in _models(hints[name]):
            lead = [inspect.cleandoc(inner.__doc__) + "\n"] if inner.__doc__ else []
            sections += [f"### {title}\n", *lead, *_keys(inner, (*place, key))]
    return [table(("Key", "Type", "Default", "Meaning"), rows), *sections]


def _docstrings(model: type[Strict]) -> dict[str, str]:
    """Read from the source here, since pydantic's own way would parse it each time that a command starts."""
    found = {}
    for base in reversed([base for base in model.__mro__ if issubclass(base, Strict)]):
        for pair in pairwise(ast.iter_child_nodes(ast.parse(inspect.getsource(base)).body[0])):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = text
    return found


def _models(hint: Any) -> list[type[Strict]]:
    if isinstance(hint, type) and issubclass(hint, Strict):
        return [hint]
    return [model for part in get_args(hint) for model in _models(part)]


def _type(hint: Any, section: str) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if hint in _TYPES:
        return _TYPES[hint]
    if origin is Annotated:
        return "one or a " * (OneOrMore in parts) + _type(parts[0], section)
    if origin is Literal:
        return _either([f"`{choice}`" for choice in parts])
    if origin in (Union, UnionType):
        return _either([_type(part, section) for part in parts if part is not NoneType])
    if origin is tuple:
        return f"list of {_plural(_type(parts[0], section))}"
    if origin is dict:
        return f"map to {_plural(_type(parts[1], section))}"
    if _models(hint):
        return section
    raise TypeError(f"Add a word for the type {hint} to _TYPES")


def _plural(kind: str) -> str:
    return re.sub(r"^(column|day|table|list|whole number|\[section)", r"\1s", kind)


def _either(choices: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), choices[-1]]))


def _limits(field: FieldInfo) -> str:
    limits = ((form, getattr(each, name, None)) for name, form in _LIMITS.items() for each in field.metadata)
    words = " ".join(form.format(limit) for form, limit in limits if limit is not None)
    return ", one character" if words == "at most 1" else words and f", {words}"


def _default(field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    if field.is_required():
        return "required"
    if default in (None, "", (), {}) or _models(field.annotation):
        return ""
    if isinstance(default, timedelta):
        seconds = int(default.total_seconds())
        return next(f"`{seconds // n}{unit}`" for unit, n in (("h", 3600), ("m", 60), ("s", 1)) if seconds % n == 0)
    return "`" + json.dumps(default, default=str).replace('"', "") + "`"


def _anchor(title: str) -> str:
    return re.sub("[:./]", "", title.lower()).replace(" ", "-")


if __name__ == "__main__":
    print(page(), end="")
