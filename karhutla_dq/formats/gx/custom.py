"""A project's own GX expectation classes. They are found by reading their modules, which only a runner imports."""

import ast
import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from karhutla_dq.errors import SuiteError
from karhutla_dq.rules.check import Check, Share, type_name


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


def find_custom_types(names: tuple[str, ...], root: Path | None) -> CustomTypes:
    found: dict[str, Module | None] = {}
    for name in names:
        folder, source = _read_module(name, root)
        module = Module(name, folder, hashlib.sha256(source).hexdigest())
        found |= dict.fromkeys(_declared_types(name, source), module)
    return CustomTypes(found)


def _read_module(name: str, root: Path | None) -> tuple[Path, bytes]:
    if all(part.isidentifier() for part in name.split(".")):
        for folder in [root or Path.cwd(), *map(Path, sys.path)]:
            base = folder.joinpath(*name.split("."))
            for path in (base.with_suffix(".py"), base / "__init__.py"):
                if path.is_file():
                    return folder, path.read_bytes()
    raise SuiteError(f"expectation_modules names {name!r}, which is neither in the project's folder nor installed")


@lru_cache(maxsize=64)
def _declared_types(name: str, source: bytes) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError) as error:
        raise SuiteError(f"the expectation module {name} is not valid Python: {error}") from None
    imported = [node.name for node in nodes if isinstance(node, ast.alias) and node.name.startswith("Expect")]
    return [type_name(each) for each in (*imported, *(node.name for node in nodes if isinstance(node, ast.ClassDef)))]
