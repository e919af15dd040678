"""Tells whether dbt's files were edited after it wrote the manifest, and whether that added a test."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from karhutla_dq.formats.dbt.config import dbt_folder_of
from karhutla_dq.formats.dbt.manifest import Manifest

_KINDS = ("test", "model", "seed", "snapshot", "macro")
_YAML = (".yml", ".yaml")
_UNREADABLE = (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError, yaml.YAMLError)

Place = tuple[str, ...]
"""A generic test's name, perhaps then its model or source, and perhaps then its column."""


def edit_since(path: Path, manifest: Manifest, *, adding_a_test: bool = False) -> str | None:
    """Words for the first such edit. Only for a manifest in dbt's own target/, since the time of a copy says nothing.

    A file's time alone never shows that a test was added, so a checkout or `touch` does not count as that.
    """
    folder = dbt_folder_of(path)
    if folder is None or path.resolve().parent != folder / "target":
        return None
    tops, written = _folders(folder), path.stat().st_mtime
    found = (file for kind in _KINDS for top in tops[kind] for file in sorted(top.rglob("[!.#~]*")))
    for file in (folder / "dbt_project.yml", *found):
        if file.suffix in (".sql", ".py", *_YAML) and file.is_file() and file.stat().st_mtime > written:
            name = file.relative_to(folder)
            if not _is_ignored(folder, name) and (not adding_a_test or _adds_test(file, name, tops["test"], manifest)):
                return (
                    f"{name} was edited after dbt wrote the manifest, so the gate does not know of that. Run dbt again"
                )
    return None


def _folders(folder: Path) -> dict[str, list[Path]]:
    """Where dbt looks for each kind of file."""
    tops = {kind: [folder / f"{kind}s"] for kind in _KINDS}
    with suppress(*_UNREADABLE):
        settings = yaml.safe_load((folder / "dbt_project.yml").read_bytes())
        tops |= {kind: [folder / top for top in given] for kind in _KINDS if (given := settings.get(f"{kind}-paths"))}
    return {kind: [top for top in found if top.is_relative_to(folder)] for kind, found in tops.items()}


def _is_ignored(folder: Path, name: Path) -> bool:
    """True if a line of .dbtignore names the file or a folder of it, at any depth."""
    with suppress(OSError, ValueError):
        lines = (folder / ".dbtignore").read_text(encoding="utf-8").splitlines()
        patterns = (line.strip().strip("/").replace("**/", "*") for line in lines)
        return any(fnmatchcase(f"/{name.as_posix()}/", f"*/{pattern}/*") for pattern in patterns if pattern)
    return False


def _adds_test(file: Path, name: Path, test_folders: list[Path], manifest: Manifest) -> bool:
    known = [test for test in manifest.tests if Path(test.original_file_path) == name]
    try:
        if file.suffix not in _YAML:
            tops = {file.relative_to(top).parts[0] for top in test_folders if file.is_relative_to(top)}
            is_singular = file.suffix == ".sql" and bool(tops - {"generic", "fixtures"})
            return is_singular and not known and bool(file.read_bytes().strip())
        declared = Counter(_declared(yaml.safe_load(file.read_bytes()) or {}))
    except _UNREADABLE:  # dbt cannot have read it as it is now.
        return True
    for test in known:
        if generic := test.test_metadata:
            declared.subtract(_places(generic.name, test.file_key_name or "", test.column_name))
    return bool(+declared)


def _declared(document: dict[str, Any]) -> Iterator[Place]:
    for section in ("models", "seeds", "snapshots", "sources"):
        for entry in document[section] if isinstance(document.get(section), list) else ():
            versions = [entry | version for version in entry.get("versions") or [{}]]
            for table in entry.get("tables") or () if section == "sources" else versions:
                for holder in (table, *(table.get("columns") or ())):
                    for test in holder.get("data_tests") or holder.get("tests") or ():
                        name = test if isinstance(test, str) else test.get("test_name") or next(iter(test), "")
                        column = None if holder is table else str(holder["name"])
                        yield from _places(name.rpartition(".")[2], f"{section}.{entry['name']}", column)


def _places(test: str, owner: str, column: str | None) -> Iterator[Place]:
    """A test counts at each level, since Jinja may hide a name, and a table's test may name its column otherwise."""
    whole = (test, owner, column.strip('"')) if column else (test, owner)
    return (whole[:size] for size in range(1, len(whole) + 1) if "{" not in "".join(whole[:size]))
