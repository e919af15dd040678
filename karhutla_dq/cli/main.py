"""Finds the commands, and turns a user's mistake into one message and an exit status."""

import gc
import pkgutil
from enum import IntEnum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from karhutla_dq.cli import commands
from karhutla_dq.cli.output.printable import printable
from karhutla_dq.errors import KarhutlaError

if TYPE_CHECKING:
    from karhutla_dq.project.project import Project


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    COULD_NOT_RUN = 2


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


def current_project() -> "Project":
    """The project that `--project` names, before or after the command's name."""
    from karhutla_dq.project.project import Project

    return Project(click.get_current_context().meta.get("karhutla.project", "."))


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KarhutlaError as error:
            click.echo("\n".join(map(printable, f"Error: {error}".split("\n"))), err=True)
            ctx.exit(Exit.COULD_NOT_RUN)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, name="karhutla-dq", context_settings={"help_option_names": ["-h", "--help"]})
@project_option
@click.version_option(package_name="karhutla-dq")
def main() -> None:
    """No report leaves on data that nobody verified.

    \b
    karhutla-dq demo                                  the whole story, on real data
    karhutla-dq validate orders.csv --suite s.json    check a file
    karhutla-dq init quality --from orders.csv        start a project, then: karhutla-dq run

    Exit status: 0 passed (warnings too), 1 a critical failure or a closed gate, 2 could not run.
    """
    # Importing makes many lasting objects and no garbage, and the default threshold has them scanned again and again.
    gc.set_threshold(50_000)
