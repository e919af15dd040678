"""config/checks/: Koality configs. The code that reads them is imported only if a project has one."""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cached_property
from typing import Any

from karhutla_dq.errors import ConfigError, SuiteError
from karhutla_dq.formats.files import SUITE_ENDINGS, read_files
from karhutla_dq.formats.format import SuiteFormat
from karhutla_dq.formats.gx.format import GxFormat
from karhutla_dq.names import TableName
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite, SuiteFile

_FOLDER = "config/checks"
_ENDINGS = (*SUITE_ENDINGS, ".yaml.txt", ".yml.txt", ".yam", ".ymal")


class KoalityFormat(SuiteFormat):
    file_kind = "a Koality config"

    def tables(self) -> Iterable[TableName]:
        return filter(None, self._files)

    def files_of(self, table: TableName) -> list[SuiteFile]:
        # A config that is too broken to name its tables may be meant for any of them.
        return self._files.get(table, []) + self.misnamed()

    def misnamed(self) -> list[SuiteFile]:
        return self._files.get(None, [])

    @staticmethod
    def recognizes(content: bytes) -> bool:
        return bool(re.search(rb"\bcheck_bundles[\"']?\s*:", content))

    def read_alone(self, content: bytes, label: str) -> dict[TableName | None, Suite]:
        files = self._parse(label, content)
        if problem := next((file.problem for file in files.values() if file.problem), None):
            raise SuiteError(problem)
        return {table: file.suite for table, file in files.items() if file.suite}

    @staticmethod
    def owns(rule_type: str) -> bool:
        return rule_type.endswith("Check")

    @staticmethod
    def read_rule(config: Any, custom: Container[str]) -> Rule:
        from karhutla_dq.formats.koality.rule import read_published

        return read_published(config)

    @cached_property
    def _files(self) -> dict[TableName | None, list[SuiteFile]]:
        root, files = self.folder.root, defaultdict(list)
        for label, content in read_files(root, _FOLDER, _ENDINGS) if os.path.lexists(root / _FOLDER) else ():
            for table, file in self._parse(label, content).items():
                files[table].append(file)
        return files

    def _parse(self, label: str, content: bytes | str) -> dict[TableName | None, SuiteFile]:
        from karhutla_dq.formats.koality.suites import suites_of_config

        if isinstance(content, str):
            return {None: SuiteFile(label, problem=content)}
        try:
            zone = self.folder.settings.timezone
            return suites_of_config(content, label, self.folder.root / label, zone, self._catalogs)
        except SuiteError as error:
            problem = str(error)
        except ConfigError as error:
            problem = f"{label}: its tables are not known until this is mended: {error}"
        return {None: SuiteFile(label, problem=problem)}

    @cached_property
    def _catalogs(self) -> frozenset[str]:
        """The catalogs that the project's other files name."""
        tables = (*self.folder.declared.tables, *GxFormat(self.folder).tables())
        return frozenset([*self.folder.sources, *(table.key[0] for table in tables)])
