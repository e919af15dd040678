"""Why a rule could not be evaluated."""

from enum import StrEnum


class ErrorCode(StrEnum):
    """The kind of error. The ledger keeps only this, since a message can quote a row."""

    MISSING_COLUMN = "missing_column"
    WRONG_TYPE = "wrong_type"
    BAD_ARGUMENT = "bad_argument"
    QUERY_FAILED = "query_failed"
    MASKED_COLUMN = "masked_column"
    ENGINE_FAILED = "engine_failed"
    NO_DATA = "no_data"
    CONTRADICTORY = "contradictory"
    MEMORY_CAP = "memory_cap"
    OPEN_FILES_CAP = "open_files_cap"
    FILE_SIZE_CAP = "file_size_cap"
    TIMED_OUT = "timed_out"


class RuleError(Exception):
    """One rule has no verdict. It counts as failed, and the other rules keep their results."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
