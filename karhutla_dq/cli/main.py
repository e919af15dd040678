"""Finds the commands, and turns a user's mistake into one message and an exit status."""

import atexit
import errno
import gc
import os
import pkgutil
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from karhutla_dq.cli import commands
from karhutla_dq.cli.exit_status import conclude, status_of
from karhutla_dq.cli.output.words import say
from karhutla_dq.cli.projects import project_option, stop_own_warehouse
from karhutla_dq.errors import KarhutlaError, Refused, Status


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the command as a process, and skips the parts of Python's start and exit that are slow."""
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
            sys.exit(status_of(fault))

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
            _fail(error, message)
        except OSError as error:
            if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT):
                _fail(error, f"A file cannot be written: {error.strerror}. Free space, then try again.")
            if error.filename is None:
                raise
            _fail(error, f"{error.filename}: {error.strerror}")
        except KeyboardInterrupt:
            stop_own_warehouse()
            ctx.exit(130)


def _fail(error: Exception, message: str) -> NoReturn:
    for line in f"Error: {message}".split("\n"):
        say(line)
    conclude(error)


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
