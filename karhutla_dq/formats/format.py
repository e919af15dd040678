"""What a suite format provides. To add one, subclass `SuiteFormat` in a new folder and list it in registry.py."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from karhutla_dq.errors import SuiteError
from karhutla_dq.names import TableName
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite, SuiteFile

if TYPE_CHECKING:
    from karhutla_dq.project.suites import SuiteFolder


class SuiteFormat(ABC):
    """One way to write suites. An instance sees a project's files as they are when first asked, and may keep them."""

    from_tables_yaml: ClassVar[bool] = False
    """True if its suites come with the declared tables. Their rules' names must be unique across a table's suites."""
    binds_valid_table: ClassVar[bool] = True
    """True if the valid table of a split must pass the source's suites of this format too."""
    file_kind: ClassVar[str] = "a suite file"
    """What a message calls one of its files."""

    def __init__(self, folder: "SuiteFolder") -> None:
        self.folder = folder

    @abstractmethod
    def tables(self) -> Iterable[TableName]:
        """The tables that it has suites for."""

    @abstractmethod
    def files_of(self, table: TableName) -> list[SuiteFile]:
        """The table's suites. A broken file that may be meant for this table is listed too, so that the gate closes."""

    def misnamed(self) -> list[SuiteFile]:
        """The files whose table cannot be told, each with its problem."""
        return []

    @staticmethod
    def recognizes(content: bytes) -> bool:
        """True if a file with this content is one of this format's, whatever its name."""
        return False

    def read_alone(self, content: bytes, label: str) -> dict[TableName | None, Suite]:
        """The suites in one file from anywhere, by table, or under None if it names no table. Raises SuiteError."""
        raise SuiteError(f"{label} can be read only as a part of a project")

    @staticmethod
    @abstractmethod
    def owns(rule_type: str) -> bool:
        """True if a published rule with this `type` is one of this format's."""

    @staticmethod
    @abstractmethod
    def read_rule(config: Any, custom: Container[str]) -> Rule:
        """Turns a published `Rule.config` back into its rule, for the server to compare. Raises ValueError."""
