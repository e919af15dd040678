"""What the warehouse refuses for its size. docs/server.md states each of these."""

from karhutla_dq.errors import Refused, Status

MIB = 2**20

SQL_BYTES = 4 * MIB
# A statement's handle carries its SQL and its bound parameters, and ADBC takes no message over 16 MiB.
QUERY_PARAMETER_BYTES = 8 * MIB
WRITE_PARAMETER_BYTES = 64 * MIB
PARAMETER_ROWS = 1_000_000
PAYLOAD_BYTES = 64 * MIB
PAYLOAD_DEPTH = 100
MESSAGE_BYTES = 256 * MIB
CALLS_AT_ONCE = 256
HISTORY = 40
"""How many of a suite's validations a table's history shows."""
RECENT_LINES = 100
"""How many findings the recent alerts hold."""
# An upload holds a thread and a place in its resource group, so one that has gone silent must not last for ever.
UPLOAD_SILENCE_SECONDS = 600


def require_size(size: int, limit: int, what: str, instead: str) -> None:
    if size > limit:
        raise Refused(Status.RESOURCE_EXHAUSTED, f"{what} is larger than the limit of {limit // MIB} MiB. {instead}")
