"""Gives a run the checks that its code location has loaded, though the suites were edited since.

Dagster plans a run in the code location's process, and does it in a child that builds the definitions again. It
fails the whole run if a planned check is then missing. So each process leaves its checks for its children to find.
"""

import multiprocessing
import os
from collections.abc import Mapping
from typing import Any

from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project

LoadedChecks = Mapping[TableName, Mapping[str, bool]]
"""For each table, its checks' names, and whether each blocks."""


def checks_of_parent(project: Project) -> LoadedChecks | None:
    """None unless a process above this one built the project's definitions."""
    builder, checks = _inherited().get(_key(project), (os.getpid(), {}))
    return None if builder == os.getpid() else {TableName.parse(table): each for table, each in checks.items()}


def leave_for_children(project: Project, checks: LoadedChecks) -> None:
    if checks_of_parent(project) is None:
        _inherited()[_key(project)] = os.getpid(), {str(table): dict(each) for table, each in checks.items()}


def _key(project: Project) -> str:
    return f"karhutla_dq checks of {project.root}"


def _inherited() -> dict[str, Any]:
    """What multiprocessing copies to each child. A variable is too small for it, and a file would outlive us."""
    settings: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return settings
