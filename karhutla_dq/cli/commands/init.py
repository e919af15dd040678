import re
import shlex
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import click

from karhutla_dq.cli.output.words import printable
from karhutla_dq.cli.read_options import parsed_read_options, read_options

if TYPE_CHECKING:
    from karhutla_dq.project.read_options import ReadOptions


class _Init(click.Command):
    """Click keeps no order among options, and here the read options belong to the --from before them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        urls = (f"{before}={word}" for before, word in pairwise(["", *args]) if "://" in word)
        if not all(re.search("(^|=)--from=s3://", url) for url in urls):  # As a path, it would show its password.
            ctx.fail("init takes files, not a URL. For a database's table, use: karhutla-dq suggest URL --table NAME")
        starts = [index for index, word in enumerate(args) if word.partition("=")[0] == "--from"]
        parts = [args[: starts[0]] + args[start:end] for start, end in pairwise([*starts, len(args)])]
        rest, sources = super().parse_args(ctx, args), []
        for part in parts:
            with click.Context(self, info_name=ctx.command_path) as own:
                super().parse_args(own, part)
                # An option takes one value, so the files after the first arrive among the arguments.
                more = [path for path in own.params["paths"] if _is_data(path)]
                named = (given if given.startswith("s3://") else Path(given) for given in own.params["sources"])
                sources += [(path, parsed_read_options()) for path in (*named, *more)]
        ctx.params["sources"] = sources
        return rest


def _is_data(path: Path) -> bool:
    from karhutla_dq.readers.paths import lake_folder, type_by_ending

    return path.is_file() or bool(type_by_ending(path) or lake_folder(str(path)))


@click.command("init", cls=_Init)
@click.argument("paths", nargs=-1, metavar="[DIR]", type=click.Path(path_type=Path))
@click.option(
    "--from",
    "sources",
    multiple=True,
    metavar="FILE...",
    type=click.Path(),
    help="Data files, a folder of them, a lake table or s3://. Each becomes a table with a drafted suite. Repeatable.",
)
@click.option(
    "--from-dbt", "manifest", metavar="MANIFEST", type=click.Path(path_type=Path), help="dbt's target/manifest.json."
)
@click.option(
    "--duckdb",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The file in which dbt builds. By default, that of its profile.",
)
@read_options
def command(
    paths: tuple[Path, ...], sources: "list[tuple[Path | str, ReadOptions]]", manifest: Path | None, duckdb: Path | None
) -> None:
    """Start a project in DIR, or here. It never overwrites a file.

    Read options apply to the --from before them. Those before the first --from apply to all.

    \b
    Examples:
      karhutla-dq init --from orders.csv customers.xlsx
      karhutla-dq init quality --from exports/
      karhutla-dq init quality --from exports/ --from exports/eu.csv --decimal ,
      karhutla-dq init quality --from-dbt shop/target/manifest.json
    """
    from karhutla_dq.advice.dbt_starter import start_from_dbt
    from karhutla_dq.advice.starter import start_project
    from karhutla_dq.cli.output.progress import reader_notes

    root, *others = [path for path in paths if not (sources and _is_data(path))] or [Path()]
    if others:
        raise click.UsageError(
            f"{root} and {others[0]} cannot both be the project's folder. Put --from before each source."
        )
    if root.is_file():
        raise click.UsageError(f"{root} is a file. To start from its data, give --from {shlex.quote(str(root))}")
    if (manifest and sources) or (duckdb and not manifest):
        raise click.UsageError("Give either --from, or --from-dbt. --duckdb goes with --from-dbt.")
    with reader_notes():
        started, notes = start_from_dbt(root, manifest, duckdb) if manifest else (start_project(root, sources), [])

    lines = [f"Wrote {root / name}" for name in started.written]
    lines += [
        f"Kept  {root / name}" + " (make sure that it lists .karhutla/)" * (name == ".gitignore")
        for name in started.kept
    ]
    for table, draft in started.drafts.items():
        lines += ["", f"{table}: {len(draft.expectations)} rules"]
        lines += [f"  personal  {column} ({tag})" for column, tag in draft.tags.items()]
        lines += [f"  check     {doubt}" for doubt in draft.doubts]
    lines += ["", *notes] if notes else []
    enter = f"cd {shlex.quote(str(root))} && " * (root != Path())
    first = "" if started.drafts or manifest else "name a table in config/tables.yaml and give it a suite, then "
    for line in [*lines, "", f"Next: {first}{enter}karhutla-dq run"]:
        click.echo(printable(line))
