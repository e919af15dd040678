"""suites/: one JSON file, or one folder of them, for each table."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from karhutla_dq.config_files import visible_entries
from karhutla_dq.errors import ConfigError, SuiteError
from karhutla_dq.formats.files import SUITE_ENDINGS, is_folder, may_hold_suites, read_files
from karhutla_dq.formats.format import SuiteFormat
from karhutla_dq.formats.gx.custom import find_custom_types
from karhutla_dq.formats.gx.rule import parse_rule
from karhutla_dq.formats.gx.suite import parse_suite
from karhutla_dq.names import TableName, fold
from karhutla_dq.rules.custom import CustomTypes
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite, SuiteFile
from karhutla_dq.rules.types import TYPES


class GxFormat(SuiteFormat):
    file_kind = "a GX suite"

    def tables(self) -> Iterable[TableName]:
        return filter(None, self._entries)

    def files_of(self, table: TableName) -> list[SuiteFile]:
        files = [file for name in self._entries.get(table, ()) for file in self._read(f"suites/{name}")]
        for name in self._entries.get(None, ()):
            if fold(table.table) in fold(name).replace(" ", ".").split("."):
                files.append(_misnamed(name))
        return files

    def misnamed(self) -> list[SuiteFile]:
        return [_misnamed(name) for name in self._entries.get(None, ())]

    def read_alone(self, content: bytes, label: str) -> dict[TableName | None, Suite]:
        custom = find_custom_types(self.folder.settings.expectation_modules, self.folder.root)
        return {None: parse_suite(content, label, custom=custom)}

    @staticmethod
    def owns(rule_type: str) -> bool:
        return rule_type in TYPES

    @staticmethod
    def read_rule(config: Any, custom: Container[str]) -> Rule:
        return parse_rule(config, custom=custom)

    @cached_property
    def _entries(self) -> dict[TableName | None, list[str]]:
        """The names in suites/, by their table. Those that name no table are under None."""
        entries = (each for each in visible_entries(self.folder.root, "suites") if may_hold_suites(each, SUITE_ENDINGS))
        return _by_table(tuple((entry.name, is_folder(entry)) for entry in entries))

    def _read(self, top: str) -> Iterator[SuiteFile]:
        root, modules = self.folder.root, self.folder.settings.expectation_modules
        for label, content in read_files(root, top, SUITE_ENDINGS):
            if isinstance(content, str):
                yield SuiteFile(label, problem=content)
                continue
            try:
                yield _parsed(content, label, root / label, find_custom_types(modules, root))
            except SuiteError as error:
                yield SuiteFile(label, problem=str(error))


@lru_cache(maxsize=16)
def _by_table(entries: tuple[tuple[str, bool], ...]) -> dict[TableName | None, list[str]]:
    """Takes each name, and whether it is a folder's."""
    names = defaultdict(list)
    for name, is_dir in entries:
        names[_table_of(name, is_dir or not name.lower().endswith(SUITE_ENDINGS))].append(name)
    return dict(names)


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
