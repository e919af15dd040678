"""What the commands that take a TARGET share: telling a file from a project table, and writing beside the inputs."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from karhutla_dq.cli.projects import current_project
from karhutla_dq.cli.read_options import given_read_options
from karhutla_dq.errors import ConfigError, DataError, Refused, Status

if TYPE_CHECKING:
    from karhutla_dq.names import TableName


def project_table(target: str, table: str | None, **for_files: object) -> "TableName | None":
    """The project table that TARGET names, or None for a file or a URL. Refuses options that would have no effect."""
    from karhutla_dq.names import fold, is_url
    from karhutla_dq.readers.paths import matching_paths, type_by_ending

    if is_url(target):
        return None
    read = given_read_options()
    if stored := _in_project(target):
        if flags := [name for name, value in {"table": table, **for_files, **read}.items() if value is not None]:
            raise ConfigError(f"--{flags[0].replace('_', '-')} is for a file, and {target} is a project table")
    elif table and fold(table) != fold(Path(target).stem):
        kinds = {read.get("file_type") or type_by_ending(path) for path in matching_paths(Path(target).expanduser())}
        if kinds - {None} and not kinds & {"duckdb", "xlsx"}:
            raise ConfigError(f"--table picks one of a database's tables, and {target} is read as one. Leave it out")
    return stored


def _in_project(target: str) -> "TableName | None":
    """The table of that name, unless a file has it. A short name counts only if the project has such a table."""
    from karhutla_dq.names import TableName, did_you_mean, split_name
    from karhutla_dq.readers.paths import type_by_ending

    # With = or @ it may be a connection string, which the reader refuses without repeating its password.
    if any(mark in target for mark in "/\\*?[~=@") or os.path.lexists(target):
        return None
    project, parts = current_project(), split_name(target)
    known = {*project.suites.tables(), *project.tables}
    name = TableName.qualify(*parts) if len(parts) <= 3 else None
    if name in known:
        return name
    if name is None or type_by_ending(Path(target)):
        return None
    has_catalogs = project.sources or project.lakes or project.state.is_dir() or "KARHUTLA_URL" in os.environ
    if len(parts) == 3 and (known or has_catalogs):
        return name
    near = did_you_mean(str(name), map(str, known)) if known else " Give a file's path, or --project DIR."
    raise ConfigError(f"{target} is neither a file nor a table of the project in {project.root}.{near}")


@contextmanager
def once_loaded(table: "TableName") -> Iterator[None]:
    """Turns "no such table" into advice to load it, if config/tables.yaml declares the table."""
    try:
        yield
    except Refused as refusal:
        if refusal.status is Status.NOT_FOUND and table in current_project().tables:
            raise DataError(
                f"{table} is not loaded yet. Load it with: karhutla-dq run {shlex.quote(str(table))}"
            ) from None
        raise


def check_output(output: Path, *inputs: str | None, of_project: bool) -> None:
    """Refuses an output that has no folder, or would overwrite an input. `of_project` adds the project's files."""
    from karhutla_dq.readers.paths import matching_paths

    if not output.parent.is_dir():
        raise ConfigError(f"The folder {output.parent} does not exist")
    if of_project:
        project = current_project()
        data = (table.file or (table.duckdb and table.duckdb.path) for table in project.tables.values())
        inputs += tuple(str(project.root / each) for each in ("suites", "config", *data) if each)
    read = (path for given in inputs if given for path in matching_paths(Path(given).expanduser()))
    if output.exists() and any(path.exists() and output.samefile(path) for path in read):
        raise ConfigError(f"Writing {output} would overwrite an input. Choose another name")


def write_output(output: Path, text: str) -> None:
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{output} cannot be written: {error.strerror}") from None
