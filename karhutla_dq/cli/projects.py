"""Which project a command works on."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from karhutla_dq.errors import ConfigError, KarhutlaError

if TYPE_CHECKING:
    from karhutla_dq.project.project import Project


def _remember_project(context: click.Context, _: click.Parameter, folder: Path | None) -> None:
    if folder is not None:
        context.meta["karhutla.project"] = folder


project_option = click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    callback=_remember_project,
    expose_value=False,
    help="The project's folder. By default, the current one.",
)


def project_folder() -> str:
    """The folder that `--project` names, before or after the command's name. By default, the current one."""
    return str(click.get_current_context().meta.get("karhutla.project", "."))


def current_project() -> "Project":
    from karhutla_dq.project.project import Project

    return Project(project_folder())


def working_project(*, may_be_new: bool = False) -> "Project":
    """The current project. Refuses a folder that is no project, where a new and empty warehouse would start."""
    from karhutla_dq.client.route import warehouse_url

    project = current_project()
    if warehouse_url(project) or any((project.root / part).exists() for part in ("config", "suites", ".karhutla")):
        return project
    around = [*project.root.glob("*/"), *project.root.parents[:2]]
    near = next((each for each in around if os.path.isfile(each / "config/tables.yaml")), None)  # noqa: PTH113 (never raises)
    if may_be_new and (near is None or "karhutla.project" in click.get_current_context().meta):
        return project
    step = f"Did you mean --project {shlex.quote(os.path.relpath(near))}?" if near else "Give one with --project DIR."
    raise ConfigError(f"{project.root} is not a project: it has no config/ or suites/. {step}")


def project_with_warehouse() -> "Project":
    if not (project := current_project()).state.is_dir():
        raise ConfigError(f"There is no warehouse in {project.root}. Run this on its machine, in its project.")
    return project


def stop_own_warehouse() -> None:
    """Stops the server if this command started it, so that it does not keep the project's files locked."""
    if "karhutla_dq.client.local" not in sys.modules:
        return
    from karhutla_dq.client.local import stop_server
    from karhutla_dq.protocol.address import RunFolder

    with suppress(ChildProcessError, KarhutlaError):
        if address := RunFolder(project := current_project()).find():
            os.waitpid(address.pid, os.WNOHANG)  # raises unless it is a child of this process
            stop_server(project)
