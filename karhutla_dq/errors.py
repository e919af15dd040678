"""The errors that users meet. Each message names the cause and, where there is one, the next step."""

import re
from enum import StrEnum

# DuckDB raises the first three before it reads a row. The others are the warehouse's own words about a report.
_BEFORE_ANY_ROW = r"(Parser|Catalog|Binder) Error: |Parameter |The \w+ copy cannot be made"


class KarhutlaError(Exception):
    """Something could not run. The command prints the message, with no traceback, and exits with 2."""


class SuiteError(KarhutlaError):
    """A suite cannot be read as written."""


class ConfigError(KarhutlaError):
    """A project's file or an option is wrong."""


class DataError(KarhutlaError):
    """The data cannot be reached or read."""


class Status(StrEnum):
    """The gRPC statuses that the warehouse answers with."""

    CANCELLED = "CANCELLED"
    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    DEADLINE_EXCEEDED = "DEADLINE_EXCEEDED"
    NOT_FOUND = "NOT_FOUND"
    ALREADY_EXISTS = "ALREADY_EXISTS"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    RESOURCE_EXHAUSTED = "RESOURCE_EXHAUSTED"
    FAILED_PRECONDITION = "FAILED_PRECONDITION"
    UNIMPLEMENTED = "UNIMPLEMENTED"
    INTERNAL = "INTERNAL"
    UNAVAILABLE = "UNAVAILABLE"
    UNAUTHENTICATED = "UNAUTHENTICATED"


class Refused(KarhutlaError):
    """The warehouse said no. The server raises it, and its client raises it again."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"

    @property
    def may_quote_row(self) -> bool:
        """A cast's error quotes the value at fault. The warehouse words the other statuses from names and counts."""
        return self.status in (Status.INVALID_ARGUMENT, Status.INTERNAL) and not re.match(_BEFORE_ANY_ROW, self.reason)
