"""A suite: named rules that are run together on one table. `formats` makes suites from the files that people write."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from karhutla_dq.errors import SuiteError
from karhutla_dq.rules.custom import CustomTypes
from karhutla_dq.rules.rule import Rule, digest_of

MAX_RULES = 20_000

AnyRule = TypeVar("AnyRule", bound=Rule)


@dataclass(frozen=True, eq=False)
class Suite:
    name: str
    rules: tuple[Rule, ...]
    text: str
    """The suite as it was written."""
    path: Path | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    custom: CustomTypes = field(default_factory=CustomTypes)
    ignored: tuple[str, ...] = ()
    """Columns to hide from its rules: those that a split added to the table that the suite was written for."""

    sliceable: ClassVar[bool] = True
    """False if its rules choose their own days, so that a checkpoint cannot run it on one batch of a table."""
    prefixes_checks: ClassVar[bool] = False
    """True if its rules' asset checks are always named with the suite's name first."""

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
        """How a message points to the rule at this index."""
        return self.rules[index].name

    def at(self, now: datetime | None = None, parameters: Mapping[str, Any] | None = None) -> "Suite":
        """The suite as it stands at `now`, with these parameters in place of its own. Most suites never vary."""
        return self


@dataclass(frozen=True)
class SuiteFile:
    """One of a project's suites, or why it cannot be read."""

    label: str
    """Its path in the project."""
    suite: Suite | None = None
    problem: str | None = None
    line: int | None = None
    """The line that the problem is on, if that is known."""
    advisory: bool = False
    """True if it does not stand for the suite that the gate requires of a table."""


def named_apart(rules: list[AnyRule], label: str) -> tuple[AnyRule, ...]:
    """Makes rules' names unique. A repeated `meta.name` is an error, and a repeated derived name gets a number."""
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
