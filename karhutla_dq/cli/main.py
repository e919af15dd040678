"""Finds the commands, and turns a user's mistake into one message and an exit status."""

import atexit
import gc
import os
import pkgutil
import sys
from contextlib import suppress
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


def project_folder() -> str:
    """The one that `--project` names, before or after the command's name."""
    return str(click.get_current_context().meta.get("karhutla.project", "."))


def current_project() -> "Project":
    from karhutla_dq.project.project import Project

    return Project(project_folder())


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The command as a process of its own, whose start and end would outlast a short validation."""
        # Importing makes many lasting objects and no garbage, which the default threshold has scanned again and again.
        gc.set_threshold(250_000)
        # Looking for plugins reads the metadata of every installed package.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
        status = None

        # Registered first, so it runs last: after every other handler, and before each object is freed one by one.
        @atexit.register
        def leave() -> None:
            if isinstance(status, int):
                with suppress(OSError, ValueError, AttributeError):  # Python's own exit then reports it.
                    sys.stdout.flush()
                    sys.stderr.flush()
                    os._exit(status)

        try:
            return self.main(*args, **kwargs)
        except SystemExit as ending:
            status = ending.code
            raise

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
