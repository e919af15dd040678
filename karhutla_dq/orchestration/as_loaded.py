"""Gives a run the assets and checks that its code location has loaded, though the project was edited since.

Dagster plans a run in the code location's process, and does it in a child that builds the definitions again. It fails
the whole run if a planned asset, input or check is then missing. So each process leaves its own for its children to
find. Only the graph is kept so: each step works by the project's files as they are when it runs.
"""

import multiprocessing
import os
import pickle
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from karhutla_dq.names import TableName
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.project.project import Project

LoadedChecks = Mapping[TableName, Mapping[str, bool]]
"""For each table, its checks' names, and whether each blocks."""

_REMOVED = "It is no longer in config/{}.yaml. Reload the code location."


def keep_graph(outline: Outline) -> None:
    """Gives the outline the graph that a process above this one built, or else leaves its graph for those below."""
    if (graph := _of_parent("graph", outline.project)) is None:
        bare = {name: replace(table, suites=[]) for name, table in outline.tables.items()}
        _leave("graph", outline.project, (bare, outline.reports, outline.broken))
        return
    tables, reports, outline.broken = graph
    for name, table in tables.items():
        now = outline.tables.get(name)
        is_removed = not table.external and (now is None or now.external)
        table.suites = now.suites if now else []
        table.problem = _REMOVED.format("tables") if is_removed else now and now.problem
    for name, report in reports.items():
        report.problem = outline.reports[name].problem if name in outline.reports else _REMOVED.format("reports")
    outline.tables, outline.reports = tables, reports


def checks_of_parent(project: Project) -> LoadedChecks | None:
    """None unless a process above this one built the project's checks."""
    checks: LoadedChecks | None = _of_parent("checks", project)
    return checks


def leave_checks(project: Project, checks: LoadedChecks) -> None:
    _leave("checks", project, checks)


def _of_parent(what: str, project: Project) -> Any:
    builder, content = _inherited().get(_key(what, project), (os.getpid(), b""))
    return None if builder == os.getpid() else pickle.loads(content)


def _leave(what: str, project: Project, content: object) -> None:
    """Pickles it at once, so that a child which builds no definitions need not import their classes."""
    builder, _ = _inherited().get(_key(what, project), (os.getpid(), b""))
    if builder == os.getpid():
        _inherited()[_key(what, project)] = builder, pickle.dumps(content)


def _key(what: str, project: Project) -> str:
    return f"karhutla_dq {what} of {project.root}"


def _inherited() -> dict[str, Any]:
    """What multiprocessing copies to each child. A variable is too small for it, and a file would outlive us."""
    settings: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return settings
