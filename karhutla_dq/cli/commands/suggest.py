from contextlib import ExitStack
from pathlib import Path

import click

from karhutla_dq.cli.main import current_project, project_option
from karhutla_dq.cli.output.printable import printable
from karhutla_dq.cli.read_options import given_read_options, read_options
from karhutla_dq.cli.targets import project_table, write_output
from karhutla_dq.errors import ConfigError


@click.command("suggest")
@project_option
@click.argument("target")
@click.option("--table", metavar="NAME", help="The table or view of a database.")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="A new file for the suite.")
@click.option("--as", "user", default="verifier", show_default=True, help="Who reads a project table.")
@read_options
def command(target: str, table: str | None, output: Path | None, user: str) -> None:
    """Draft a GX suite from data, and say what in the data looks wrong.

    \b
    karhutla-dq suggest orders.csv -o suites/warehouse.main.orders.json
    karhutla-dq suggest warehouse.main.orders
    """
    from karhutla_dq.advice.drafting import draft_suite
    from karhutla_dq.advice.starter import suite_text
    from karhutla_dq.engine.local import parse_options
    from karhutla_dq.project.reading import ReadOptions
    from karhutla_dq.sources.open import open_dataset

    if output and output.exists():
        raise ConfigError(f"{output} exists already. Choose another name, then compare them with `suite diff`")
    project = current_project()
    with ExitStack() as stack:
        if stored := project_table(target):
            from karhutla_dq.client.connection import connect
            from karhutla_dq.client.reading import seen_by

            dataset, tagged, masks = seen_by(stack.enter_context(connect(project, user)), stored)
            draft, name = draft_suite(dataset, tagged, masks), stored.table
            draft.doubts += [f"{column}: it is masked for {user}, so it has no rules" for column in masks]
        else:
            read = parse_options(ReadOptions, given_read_options(), "The read options")
            dataset = stack.enter_context(open_dataset(target, table, read))
            draft, name = draft_suite(dataset), table or Path(dataset.label).name.partition(".")[0]
    if output:
        write_output(output, suite_text(draft, name))
    else:
        click.echo(suite_text(draft, name).encode(), nl=False)
    notes = [f"Check {doubt}" for doubt in draft.doubts]
    notes += [
        f"{column} looks personal ({tag}), so none of its values is in the suite." for column, tag in draft.tags.items()
    ]
    for note in [*notes, f"Drafted {len(draft.expectations)} rules. Read them before you rely on them."]:
        click.echo(printable(note), err=True)
