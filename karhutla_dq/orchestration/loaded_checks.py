"""Gives a run the checks that its code location has loaded, though the suites were edited since.

Dagster plans a run in the code location's process, and does it in a child that builds the definitions again. It
fails the whole run if a planned check is then missing. So each process leaves its checks for its children to find.
"""

import json
import multiprocessing
import os
from collections.abc import Mapping
from contextlib import suppress

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder

LoadedChecks = Mapping[TableName, Mapping[str, bool]]
"""For each table, its checks' names, and whether each blocks."""

_FOLDER = "loaded_checks"


def checks_of_parent(project: Project) -> LoadedChecks | None:
    """None unless this process is the child of one that built this project's definitions."""
    if parent := multiprocessing.parent_process():
        with suppress(OSError, ValueError):
            saved = json.loads((project.state / _FOLDER / str(parent.pid)).read_bytes())
            return {TableName.parse(table): checks for table, checks in saved.items()}
    return None


def leave_for_children(project: Project, checks: LoadedChecks) -> None:
    """Also removes what processes that have ended left."""
    with suppress(ConfigError, OSError):  # A read-only project is not edited either.
        folder = private_folder(project, _FOLDER)
        (folder / str(os.getpid())).write_text(json.dumps({str(table): each for table, each in checks.items()}))
        for path in folder.iterdir():
            try:
                os.kill(int(path.name), 0)
            except (ProcessLookupError, ValueError):
                path.unlink()
