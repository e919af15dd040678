"""Finds a project's own GX expectation classes by reading their modules, without importing them."""

import ast
import hashlib
import sys
from functools import lru_cache
from pathlib import Path

from karhutla_dq.errors import SuiteError
from karhutla_dq.rules.check import type_name
from karhutla_dq.rules.custom import CustomTypes, Module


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
