import shlex
from pathlib import Path

import click

from karhutla_dq.cli.output.printable import printable
from karhutla_dq.cli.read_options import given_read_options, read_options


@click.command("init")
@click.argument("paths", nargs=-1, metavar="[DIR]", type=click.Path(path_type=Path))
@click.option(
    "--from",
    "files",
    multiple=True,
    metavar="FILE...",
    type=click.Path(path_type=Path),
    help="Data files, or a folder of them. Each becomes a table with a drafted suite.",
)
@read_options
def command(paths: tuple[Path, ...], files: tuple[Path, ...]) -> None:
    """Start a project in DIR, or here. It never overwrites a file.

    \b
    karhutla-dq init --from orders.csv customers.xlsx
    karhutla-dq init quality --from exports/
    """
    from karhutla_dq.advice.starter import start_project
    from karhutla_dq.engine.local import parse_options
    from karhutla_dq.project.reading import ReadOptions
    from karhutla_dq.sources.paths import type_by_ending

    # Click gives an option one value, so the files after the first arrive among the arguments.
    more = [path for path in paths if files and (path.is_file() or type_by_ending(path))]
    root, *others = [path for path in paths if path not in more] or [Path()]
    if others:
        raise click.UsageError(
            f"{root} and {others[0]} cannot both be the project's folder. Put --from before each source."
        )
    if root.is_file():
        raise click.UsageError(f"{root} is a file. To start from its data, give --from {shlex.quote(str(root))}")
    started = start_project(root, [*files, *more], parse_options(ReadOptions, given_read_options(), "The read options"))

    lines = [f"Wrote {root / name}" for name in started.written]
    lines += [
        f"Kept  {root / name}" + " (make sure that it lists .karhutla/)" * (name == ".gitignore")
        for name in started.kept
    ]
    for table, draft in started.drafts.items():
        lines += ["", f"{table}: {len(draft.expectations)} rules"]
        lines += [f"  personal  {column} ({tag})" for column, tag in draft.tags.items()]
        lines += [f"  check     {doubt}" for doubt in draft.doubts]
    enter = f"cd {shlex.quote(str(root))} && " * (root != Path())
    first = "" if started.drafts else "name a table in config/tables.yaml and give it a suite, then "
    for line in [*lines, "", f"Next: {first}{enter}karhutla-dq run"]:
        click.echo(printable(line))
