from contextlib import ExitStack
from pathlib import Path

import click

from karhutla_dq.cli.options import as_option, table_option
from karhutla_dq.cli.output.words import say
from karhutla_dq.cli.projects import current_project, project_option
from karhutla_dq.cli.read_options import parsed_read_options, read_options
from karhutla_dq.cli.targets import once_loaded, project_table, write_output
from karhutla_dq.errors import ConfigError

_USUAL = (
    "To be warned of an unusual number of rows, add this to the table in config/tables.yaml:"
    " controls: { usual_volume: { usual: { count: rows }, severity: warning } }"
)


@click.command("suggest")
@project_option
@click.argument("target")
@table_option
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="A new file for the suite.")
@as_option("verifier", "Who reads a project table.")
@read_options
def command(target: str, table: str | None, output: Path | None, user: str) -> None:
    """Draft a suite of rules from data, and say what looks wrong.

    TARGET is a file, a database or a project table, as for `validate`.

    \b
    Examples:
      karhutla-dq suggest orders.csv -o suites/warehouse.main.orders.json
      karhutla-dq suggest shop.duckdb --table orders
      karhutla-dq suggest warehouse.main.orders
    """
    from karhutla_dq.advice.drafting import draft_suite
    from karhutla_dq.advice.starter import suite_text
    from karhutla_dq.cli.output.progress import reader_notes
    from karhutla_dq.readers.open import open_dataset

    if output and output.exists():
        raise ConfigError(f"{output} exists already. Choose another name, then compare them with `suite diff`")
    offers = [_USUAL]
    with reader_notes(), ExitStack() as stack:
        if stored := project_table(target, table):
            from karhutla_dq.client.connection import connect
            from karhutla_dq.client.tables import open_table

            stack.enter_context(once_loaded(stored))
            project = current_project()
            opened = stack.enter_context(open_table(project, stack.enter_context(connect(project, user)), stored))
            if any(control.usual for control in project.declared.config_of(stored).controls.values()):
                offers = []
            masks = opened.state.masks
            draft, name = draft_suite(opened.dataset, opened.state.tagged, masks), stored.table
            draft.doubts += [f"{column}: it is masked for {user}, so it has no rules" for column in masks]
        else:
            dataset = stack.enter_context(open_dataset(target, table, parsed_read_options()))
            draft, name = draft_suite(dataset), table or Path(dataset.label).name.partition(".")[0]
    if output:
        write_output(output, suite_text(draft, name))
    else:
        click.echo(suite_text(draft, name).encode(), nl=False)
    notes = [f"Check {doubt}" for doubt in draft.doubts]
    notes += [
        f"{column} looks personal ({tag}), so none of its values is in the suite." for column, tag in draft.tags.items()
    ]
    for note in [*notes, *offers, f"Drafted {len(draft.expectations)} rules. Read them before you rely on them."]:
        say(note)
