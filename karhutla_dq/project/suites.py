"""Each table's suites, from suites/, config/checks/ and config/tables.yaml. A broken file never counts as a pass."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import quote
from zoneinfo import ZoneInfo

from karhutla_dq.errors import ConfigError, SuiteError
from karhutla_dq.formats.gx.custom import CustomTypes, find_custom_types
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.files import read_config, visible_entries
from karhutla_dq.project.generated import generated_suites
from karhutla_dq.project.sources import Sources
from karhutla_dq.project.tables import Tables
from karhutla_dq.rules.quarantine import ADDED
from karhutla_dq.rules.suite import Suite, parse_suite, read_suite_file

TABLES = "config/tables.yaml"

# Files that look meant as suites. Notes and editors' backups are passed over.
_SUITE_ENDINGS = (".json", ".jsn", ".json5", ".jsonc", ".json.txt", ".yaml", ".yml")
_CHECKS_ENDINGS = (*_SUITE_ENDINGS, ".yaml.txt", ".yml.txt", ".yam", ".ymal")
_UTC = ZoneInfo("UTC")


@dataclass(frozen=True)
class SuiteFile:
    label: str
    """Its path in the project."""
    suite: Suite | None = None
    problem: str | None = None


class SuiteFolder:
    """The folder as it is when first asked. Files are parsed again only when their bytes change."""

    def __init__(self, root: Path, modules: tuple[str, ...] = (), zone: ZoneInfo = _UTC) -> None:
        self._root = root
        self._modules = modules
        self._zone = zone

    def tables(self) -> list[TableName]:
        tables = {table for table in (*self._entries, *self._checks) if table}
        with suppress(ConfigError):
            tables |= {table for table, config in self._declared.tables.items() if config.references}
            tables |= set(filter(self._declared.checked_as, self._declared.split_from))
        return sorted(tables)

    def misnamed(self) -> list[SuiteFile]:
        return [*map(_misnamed, self._entries.get(None, ())), *self._checks.get(None, ())]

    def of(self, table: TableName) -> list[SuiteFile]:
        files, generated = self._written(table), []
        try:
            if source := self._declared.checked_as(table):
                files += [_inherited(file) for file in self._written(source) if file not in files]
                generated += self._generated(source)
            generated += self._generated(table)
        except ConfigError as error:
            # Its foreign keys and its quarantine are not known.
            files.append(SuiteFile(TABLES, problem=str(error)))
        return _told_apart(files, generated)

    def _generated(self, table: TableName) -> list[SuiteFile]:
        place = f"{TABLES}#{quote(str(table), safe='')}"
        return [SuiteFile(f"{place}.{each.name}", each) for each in generated_suites(table, self._declared, self._zone)]

    def _written(self, table: TableName) -> list[SuiteFile]:
        files = [file for name in self._entries.get(table, ()) for file in self._read(f"suites/{name}")]
        for name in self._entries.get(None, ()):
            if fold(table.table) in fold(name).replace(" ", ".").split("."):
                files.append(_misnamed(name))
        # A config that is too broken to name its tables may be meant for any of them.
        return files + self._checks.get(table, []) + self._checks.get(None, [])

    @cached_property
    def _declared(self) -> Tables:
        return read_config(self._root / TABLES, Tables, TABLES) or Tables()

    @cached_property
    def _entries(self) -> dict[TableName | None, list[str]]:
        """The names in suites/, by their table."""
        names = defaultdict(list)
        for entry in visible_entries(self._root, "suites"):
            if _is_meant(entry, _SUITE_ENDINGS):
                is_folder = not entry.name.lower().endswith(_SUITE_ENDINGS) or os.path.isdir(entry)  # noqa: PTH112
                names[_table_of(entry.name, is_folder)].append(entry.name)
        return names

    @cached_property
    def _checks(self) -> dict[TableName | None, list[SuiteFile]]:
        files = defaultdict(list)
        for table, file in self._read_checks("config/checks"):
            files[table].append(file)
        return files

    @cached_property
    def _catalogs(self) -> frozenset[str]:
        tables, label = (*self._declared.tables, *self._entries), "config/sources.yaml"
        remote = (read_config(self._root / label, Sources, label) or Sources()).sources
        return frozenset([*remote, *(table.key[0] for table in tables if table)])

    def _read_checks(self, top: str) -> Iterator[tuple[TableName | None, SuiteFile]]:
        for label, content in self._contents(top, _CHECKS_ENDINGS) if os.path.lexists(self._root / top) else ():
            if isinstance(content, str):
                yield None, SuiteFile(label, problem=content)
                continue
            try:
                yield from _parsed_checks(content, label, self._root / label, self._zone, self._catalogs)
            except SuiteError as error:
                yield None, SuiteFile(label, problem=str(error))
            except ConfigError as error:
                yield None, SuiteFile(label, problem=f"{label}: its tables are not known until this is mended: {error}")

    def _read(self, top: str) -> Iterator[SuiteFile]:
        for label, content in self._contents(top, _SUITE_ENDINGS):
            if isinstance(content, str):
                yield SuiteFile(label, problem=content)
                continue
            try:
                yield _parsed(content, label, self._root / label, find_custom_types(self._modules, self._root))
            except SuiteError as error:
                yield SuiteFile(label, problem=str(error))

    def _contents(self, label: str, endings: tuple[str, ...]) -> Iterator[tuple[str, bytes | str]]:
        """A file, or each that is meant in a folder at any depth: its label, and its bytes or why there are none."""
        try:
            if os.path.isdir(self._root / label):  # noqa: PTH112 (Path.is_dir can raise)
                for entry in visible_entries(self._root, label):
                    if _is_meant(entry, endings):
                        yield from self._contents(f"{label}/{entry.name}", endings)
            else:
                yield label, read_suite_file(self._root / label, label)
        except (SuiteError, ConfigError) as error:
            yield label, str(error)


def _is_meant(entry: os.DirEntry[str], endings: tuple[str, ...]) -> bool:
    """A link that leads nowhere may have led to a folder of suites."""
    broken_link = entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110 (Path.exists can raise)
    return broken_link or entry.is_dir() or entry.name.lower().endswith(endings)


def _inherited(file: SuiteFile) -> SuiteFile:
    return replace(file, suite=file.suite and replace(file.suite, ignored=ADDED))


def _told_apart(written: list[SuiteFile], generated: list[SuiteFile]) -> list[SuiteFile]:
    """No two suites may share a name. Nor may a generated rule, since a row's failed rules are known by name alone."""
    files: list[SuiteFile] = []
    suites: dict[str, str] = {}
    rules: dict[str, str] = {}
    for file in (*written, *generated):
        problem = None
        if file.suite and suites.setdefault(file.suite.name, file.label) != file.label:
            problem = f"{file.label}: {suites[file.suite.name]} is also named {file.suite.name!r}: rename one"
        for rule in file.suite.rules if file.suite and generated else ():
            if rules.setdefault(rule.name, file.label) != file.label and file in generated:
                problem = f"{file.label}: {rules[rule.name]} also has a rule named {rule.name!r}: rename one"
        files.append(replace(file, suite=None, problem=problem) if problem else file)
    return files


@lru_cache(maxsize=4096)
def _table_of(name: str, is_dir: bool) -> TableName | None:
    try:
        name.encode()  # A file's name need not be Unicode, and a table's must.
        return TableName.parse(name if is_dir else name[:-5]) if is_dir or name.lower().endswith(".json") else None
    except (ConfigError, UnicodeError):
        return None


def _misnamed(name: str) -> SuiteFile:
    advice = "name it catalog.schema.table.json, as in warehouse.main.orders.json, or put it in a folder of that name"
    return SuiteFile(f"suites/{name}", problem=f"suites/{name} belongs to no table: {advice}")


@lru_cache(maxsize=2048)
def _parsed(content: bytes, label: str, path: Path, custom: CustomTypes) -> SuiteFile:
    try:
        return SuiteFile(label, parse_suite(content, label, path=path, custom=custom))
    except SuiteError as error:
        return SuiteFile(label, problem=str(error))


@lru_cache(maxsize=256)
def _parsed_checks(
    content: bytes, label: str, path: Path, zone: ZoneInfo, catalogs: frozenset[str]
) -> list[tuple[TableName | None, SuiteFile]]:
    from karhutla_dq.project.checks import suites_of_config

    return [
        (table, SuiteFile(label, found) if isinstance(found, Suite) else SuiteFile(label, problem=found))
        for table, found in suites_of_config(content, label, path, zone, catalogs).items()
    ]
