"""A Koality check as a rule, and as the server reads it back from a published result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, Self

from karhutla_dq.formats.gx.rule import Expectation
from karhutla_dq.formats.koality import matches, types, windows
from karhutla_dq.formats.koality.check import CHECK_TYPES, KoalityCheck
from karhutla_dq.names import did_you_mean
from karhutla_dq.rules.rule import CLOCK_SKEW, CLOCK_WINDOW, Rule, Severity, digest_of
from karhutla_dq.rules.suite import Suite

__all__ = ["CHECK_TYPES", "KoalityRule", "KoalitySuite", "check_type", "matches", "read_published", "types", "windows"]


def check_type(name: Any) -> type[KoalityCheck]:
    if not isinstance(name, str):
        raise ValueError(f"check_type is required. It is one of: {', '.join(CHECK_TYPES)}")
    if name not in CHECK_TYPES:
        hint = did_you_mean(name, CHECK_TYPES) or f" It is one of: {', '.join(CHECK_TYPES)}."
        raise ValueError(f"unknown check_type {name[:200]!r}.{hint}")
    return CHECK_TYPES[name]


@dataclass(frozen=True, eq=False)
class KoalityRule(Rule):
    """Its filters keep relative dates as written. They count from the argument `today`, which each run sets."""

    check: KoalityCheck

    @classmethod
    def of(cls, check: KoalityCheck, severity: Severity, **meta: Any) -> Self:
        kind = type(check).__name__
        arguments = check.model_dump(by_alias=True, exclude_defaults=True)
        config = {"type": kind, "kwargs": arguments, "meta": meta, "severity": severity}
        _, identifier = check.filter_of("identifier") or (None, None)
        label = map(str, identifier.values[:3]) if identifier and not identifier.only_labels else ()
        name = "_".join(
            [check.metric_name, *label, *([digest_of(variant)[:6]] if (variant := check.variant()) else [])]
        )
        return cls(name, kind, severity, check, config, clock={"today": "today"} if check.is_relative else {})

    def on(self, today: date) -> Self:
        if not self.uses_clock:
            return self
        arguments = self.config["kwargs"] | {"today": today}
        return replace(self, check=self.check.model_validate(arguments), config=self.config | {"kwargs": arguments})

    def today_at(self, moment: datetime) -> date:
        return moment.astimezone(self.check.timezone).date()

    @cached_property
    def _on_any_day(self) -> str:
        return digest_of([self.type, self.demand | {"today": None}])

    @cached_property
    def digest(self) -> str:
        return self._on_any_day if self.uses_clock else digest_of([self.type, self.demand, "fixed"])

    def matches(self, published: Rule, now: datetime) -> bool:
        if not isinstance(published, KoalityRule) or published._on_any_day != self._on_any_day:
            return False
        recent = self.today_at(now - CLOCK_WINDOW), self.today_at(now + CLOCK_SKEW)
        return not self.uses_clock or published.check.today in recent


@dataclass(frozen=True, eq=False)
class KoalitySuite(Suite):
    """One config's checks of one table."""

    rules: tuple[KoalityRule, ...]
    sliceable = False

    def at(self, now: datetime | None = None, parameters: Mapping[str, Any] | None = None) -> Self:
        moment = now or datetime.now(UTC)
        return replace(self, rules=tuple(rule.on(rule.today_at(moment)) for rule in self.rules))

    def place_of(self, index: int) -> str:
        return str(self.rules[index].config["meta"]["place"])


def read_published(config: Any) -> Rule:
    entry = Expectation.model_validate(config)
    check = check_type(entry.type).model_validate(entry.kwargs)
    # Without `clock`, its digest differs from the project's rule's, so `matches` must check that its day is recent.
    return replace(KoalityRule.of(check, "warning" if entry.severity == "warning" else "critical"), clock={})
