"""The environment variables that users may set. docs/config.md lists them from here."""

import os
from typing import NamedTuple


class Variable(NamedTuple):
    name: str
    meaning: str
    default: str = ""

    @property
    def value(self) -> str:
        """What it holds now, or its default if it is unset or empty."""
        return os.environ.get(self.name) or self.default


URL = Variable(
    "KARHUTLA_URL",
    "The warehouse to use: `grpc+tls://HOST:PORT`, or `grpc://127.0.0.1:PORT`. By default a command starts the "
    "project's own. A project with `tenant: bank` reads `BANK_KARHUTLA_URL`, and its tokens have that prefix too.",
)
TOKEN = Variable("KARHUTLA_TOKEN", "The token for that warehouse, of any user who has no variable of their own.")
USER_TOKEN = Variable("KARHUTLA_<USER>_TOKEN", "The token of one user, as in `KARHUTLA_VERIFIER_TOKEN`.")
CA_FILE = Variable(
    "KARHUTLA_CA_FILE", "The PEM file of the authority that signed the warehouse's certificate, if it is not public."
)
MEMORY_LIMIT = Variable(
    "KARHUTLA_MEMORY_LIMIT",
    "The memory that DuckDB may use, such as `4GB`. What does not fit goes to disk. By default it is 80% of the "
    "machine's, and 1 GB for a table that is copied from another database or a lake.",
)
RULE_TIMEOUT = Variable("KARHUTLA_RULE_TIMEOUT", "How long each query of a rule may take.", "1h")
CALL_TIMEOUT = Variable(
    "KARHUTLA_CALL_TIMEOUT", "How long a call to the warehouse may take, if its resource group has no `timeout`.", "6h"
)
PROJECT = Variable(
    "KARHUTLA_PROJECT", "The project that Dagster loads from `karhutla_dq.definitions`. Commands take `--project`.", "."
)
ROLES = Variable(
    "KARHUTLA_ROLES",
    "The part of the work that Dagster loads from there: `loader`, `verifier` or `reporter`, or several with commas. "
    "By default it loads all.",
)
DAGSTER_HOME = Variable("DAGSTER_HOME", "Where Dagster keeps its history. By default it is `.karhutla/dagster`.")
DAGSTER_HEADERS = Variable(
    "KARHUTLA_DAGSTER_HEADERS", "What the console sends to a Dagster behind a login: one `Name: value` a line."
)
SETUP_VARIABLES = Variable(
    "DATABASE_SETUP_VARIABLES", "The values for `${NAME}` in a Koality config's `database_setup`, as in `A=1,B=2`."
)
GX_MEMORY = Variable(
    "DQ_EXECUTOR_MEMORY_MB", "The memory of the sandbox, the process in which Great Expectations itself runs.", "8192"
)
GX_OPEN_FILES = Variable("DQ_EXECUTOR_MAX_OPEN_FILES", "How many files and sockets the sandbox may have open.", "256")
GX_FILE_SIZE = Variable("DQ_EXECUTOR_MAX_FILE_SIZE_MB", "The size of each file that the sandbox writes.", "1024")
GX_TIMEOUT = Variable("DQ_EXECUTOR_TIMEOUT_SECONDS", "How long each rule may take in the sandbox.", "600")
GX_BACKEND = Variable("DQ_EXECUTOR_BACKEND", "Where the sandbox runs. No other value is accepted.", "local")
