"""The errors that users meet. Each has a code for programs, a message for people, and a public message for logs."""

from enum import StrEnum


class Code(StrEnum):
    """What went wrong. Programs go by this, and never by a message's words."""

    BAD_SUITE = "bad_suite"
    BAD_CONFIG = "bad_config"
    BAD_DATA = "bad_data"
    """A file or a query cannot be read or run. The message may quote the value at fault."""
    BAD_SQL = "bad_sql"
    """A statement was refused before any row was read."""
    BAD_REQUEST = "bad_request"
    """An action's body or a report's parameter is wrong."""
    UNREACHABLE = "unreachable"
    NOT_YET_KNOWN = "not_yet_known"
    """A sensor asked about a table on another engine, which is still being read."""
    DISK_FAULT = "disk_fault"
    """The warehouse's disk is full, or failed."""
    OUT_OF_MEMORY = "out_of_memory"
    IS_A_VIEW = "is_a_view"
    SNAPSHOT_CHANGED = "snapshot_changed"
    """A table changed while it was in use. This is the only error that is worth trying again."""
    FILE_CHANGED = "file_changed"
    """A file was written, added or removed while a table was being loaded from it."""
    NOT_TIED_OUT = "not_tied_out"
    """A file has no trailer, or its trailer does not match its rows. The message holds no value."""
    MISPLACED_TAG = "misplaced_tag"
    """config/classification.yaml has a tag that does not fit the table, so the table is refused."""
    MISPLACED_FILTER = "misplaced_filter"
    """config/policy.yaml has a row filter on a view, so the view is refused."""
    GATE_CLOSED = "gate_closed"
    ASSERT_FAILED = "assert_failed"
    REFUSED = "refused"
    """Any other refusal by the warehouse. Its status says which kind."""
    FAULT = "fault"
    """A fault of our own, or of a library."""


_MAY_QUOTE_A_ROW = (Code.BAD_DATA, Code.FAULT)
_VERDICTS = (Code.GATE_CLOSED, Code.ASSERT_FAILED)


class KarhutlaError(Exception):
    """Something could not run, or was refused. The command prints the message, with no traceback."""

    code = Code.FAULT

    def __init__(self, *args: object, code: Code | None = None) -> None:
        super().__init__(*args)
        if code is not None:
            self.code = code

    @property
    def is_verdict(self) -> bool:
        """True if the data was judged and found wanting. False if the work could not be done."""
        return self.code in _VERDICTS

    @property
    def may_quote_row(self) -> bool:
        return self.code in _MAY_QUOTE_A_ROW

    @property
    def public(self) -> str:
        """The message as logs, alerts and schedulers may keep it. It never quotes a row."""
        return _withheld(self.code) if self.may_quote_row else str(self)


class SuiteError(KarhutlaError):
    """A suite cannot be read as written."""

    code = Code.BAD_SUITE


class ConfigError(KarhutlaError):
    """A project's file or an option is wrong."""

    code = Code.BAD_CONFIG


class DataError(KarhutlaError):
    """The data cannot be reached or read."""

    code = Code.BAD_DATA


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


# A failed cast quotes its value. The warehouse words the other statuses from names and counts.
_DEFAULT_CODES = {Status.INVALID_ARGUMENT: Code.BAD_DATA, Status.INTERNAL: Code.FAULT}


class Refused(KarhutlaError):
    """The warehouse said no. The server raises it, and its client raises it again."""

    def __init__(self, status: Status, reason: str, code: Code | None = None) -> None:
        super().__init__(status, reason, code=code or _DEFAULT_CODES.get(status, Code.REFUSED))
        self.status = status
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"

    @property
    def public(self) -> str:
        return _withheld(self.status) if self.may_quote_row else str(self)


def public_message(error: BaseException) -> str:
    """Any error's message as logs may keep it. A library's message is never shown, since it may quote a row."""
    return error.public if isinstance(error, KarhutlaError) else _withheld(type(error).__name__)


def _withheld(kind: str) -> str:
    return f"{kind}: the message may quote a row, so it is withheld."


def log_fault(what: str, error: BaseException) -> None:
    """Logs the error's kind and place only, since its message may quote a row."""
    import logging
    import traceback

    frames = traceback.extract_tb(error.__traceback__)[::-1][:4]
    places = " < ".join(f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in frames)
    logging.getLogger("karhutla_dq.faults").error("%s: %s at %s", what, type(error).__name__, places)
