"""A project's own GX expectation classes, as rules know them. Only a runner imports their modules."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from karhutla_dq.rules.check import Check, Share


@dataclass(frozen=True)
class Module:
    name: str
    folder: Path
    digest: str


@dataclass(frozen=True)
class CustomTypes:
    """Each type's module. A class that this process has already registered with GX has none."""

    modules: Mapping[str, Module | None] = field(default_factory=dict)

    def __contains__(self, name: object) -> bool:
        return name in self.modules

    def __hash__(self) -> int:
        return hash(tuple(self.modules.items()))


class CustomCheck(Check):
    """Runs on real GX, which checks its arguments."""

    model_config = ConfigDict(extra="allow")
    says = "the project's own expectation holds"
    mostly: Share = 1

    @property
    def subjects(self) -> tuple[str, ...]:
        arguments = self.model_extra or {}
        listed = arguments.get("column_list")
        named = [arguments.get(key) for key in ("column", "column_A", "column_B")]
        return tuple(name for name in (*named, *(listed if isinstance(listed, list) else ())) if isinstance(name, str))

    def reads(self) -> None:
        return None

    def table_rows(self, result: dict[str, Any]) -> Any:
        return result.get("element_count")
