"""Finds the commands, and turns a user's mistake into one message and an exit status."""

import atexit
import gc
import os
import pkgutil
import shlex
import sys
from contextlib import suppress
from enum import IntEnum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from karhutla_dq.cli import commands
from karhutla_dq.cli.output.words import say
from karhutla_dq.errors import ConfigError, KarhutlaError, Refused, Status

if TYPE_CHECKING:
    from karhutla_dq.project.project import Project


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    COULD_NOT_RUN = 2


def conclude(passed: bool) -> NoReturn:
    click.get_current_context().exit(Exit.PASSED if passed else Exit.FAILED)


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


def working_project(*, may_be_new: bool = False) -> "Project":
    """For a command that starts a warehouse, which in the wrong folder would be a new and empty one."""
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


def _stop_own_warehouse() -> None:
    """One that this command started would idle on, with its files locked. Its other clients start another."""
    if "karhutla_dq.client.local" not in sys.modules:
        return
    from karhutla_dq.client.local import stop_server
    from karhutla_dq.warehouse.address import RunFolder

    with suppress(ChildProcessError, KarhutlaError):
        if address := RunFolder(project := current_project()).find():
            os.waitpid(address.pid, os.WNOHANG)  # raises unless it is a child of this process
            stop_server(project)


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
        except Exception as fault:
            # Python would exit with 1, which here says that the data was checked, and is bad.
            sys.excepthook(type(fault), fault, fault.__traceback__)
            sys.exit(Exit.COULD_NOT_RUN)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            if ctx.resilient_parsing:  # a shell is completing the name
                return None
            from karhutla_dq.names import did_you_mean

            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, self.list_commands(ctx))}")
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KarhutlaError as error:
            message = str(error)
            if isinstance(error, Refused) and error.status is Status.UNAUTHENTICATED:
                message += "\nPut a valid token in KARHUTLA_TOKEN, or in this user's own KARHUTLA_<USER>_TOKEN."
        except OSError as error:
            if error.filename is None:
                raise
            message = f"{error.filename}: {error.strerror}"
        except KeyboardInterrupt:
            _stop_own_warehouse()
            ctx.exit(130)
        for line in f"Error: {message}".split("\n"):
            say(line)
        raise click.exceptions.Exit(Exit.COULD_NOT_RUN)


@click.group(cls=_Commands, name="karhutla-dq", context_settings={"help_option_names": ["-h", "--help"]})
@project_option
@click.version_option(package_name="karhutla-dq")
def main() -> None:
    """No report leaves on data that nobody verified.

    \b
    Examples:
      karhutla-dq demo                                # see the whole story
      karhutla-dq validate orders.csv --suite s.json  # check a file
      karhutla-dq init quality --from orders.csv      # start a project
      karhutla-dq run --project quality               # load, check and report

    Exit status: 0 passed (warnings too), 1 a critical failure or a closed gate, 2 could not run.
    """
