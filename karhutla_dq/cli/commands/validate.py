import json
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import parameters_option, suite_option, table_option
from karhutla_dq.cli.projects import project_folder, project_option
from karhutla_dq.cli.read_options import given_read_options, read_options
from karhutla_dq.cli.targets import check_output, once_loaded, project_table, write_output
from karhutla_dq.errors import ConfigError

if TYPE_CHECKING:
    from karhutla_dq.cli.output.findings import TargetFindings

_FORMAT_BY_ENDING = {".json": "json", ".xml": "junit", ".html": "html", ".htm": "html"}


@click.command("validate")
@project_option
@click.argument("target")
@suite_option
@table_option
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "junit", "html"]),
    help="The form of the results. By default text, or what --output's name ends in.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write the results to this file, and print the text.",
)
@click.option(
    "--engine",
    type=click.Choice(["sql", "gx"]),
    default="sql",
    show_default=True,
    help="gx runs the suite on Great Expectations itself, and not as SQL.",
)
@parameters_option
@click.option(
    "--result-format",
    type=click.Choice(["BOOLEAN_ONLY", "BASIC", "SUMMARY", "COMPLETE"], case_sensitive=False),
    help="How much detail each result has, as in Great Expectations. It is for files, not project tables.",
)
@click.option("--dry-run", is_flag=True, help="Publish nothing for a project table, so that the gate stays as it is.")
@read_options
def command(
    target: str,
    suite: str | None,
    table: str | None,
    style: str | None,
    output: Path | None,
    engine: str,
    parameters: dict[str, Any],
    result_format: str | None,
    dry_run: bool,
) -> None:
    """Check data against a suite. Exits with 1 if a critical rule fails.

    TARGET is a file, a folder, a quoted pattern (CSV, TSV, Parquet, JSON, xlsx, DuckDB) or a database's URL, which
    needs --suite and no project. Or it is a project table, such as warehouse.main.orders, whose verdict is also
    published for the gate.

    \b
    Examples:
      karhutla-dq validate orders.csv --suite orders.json
      karhutla-dq validate shop.duckdb --table orders --suite orders.json -o results.html
      karhutla-dq validate warehouse.main.orders
      karhutla-dq validate warehouse.main.orders --dry-run
    """
    from karhutla_dq.cli.output import findings
    from karhutla_dq.cli.output.progress import progress_line, reader_notes

    stored = project_table(target, table, result_format=result_format)
    if output:
        check_output(output, target, suite, of_project=bool(stored))
    if stored:
        from karhutla_dq.client.client import Client
        from karhutla_dq.client.waivers import list_waivers, waivers_of_results

        with once_loaded(stored), progress_line() as progress, Client(project_folder()) as client:
            verified = client.validate(
                stored, suite, parameters=parameters, engine=engine, progress=progress, dry_run=dry_run
            )
            failed = any(each.receipt.failed_critical for each in verified.published)
            waivers = list_waivers(client.connection("verifier"), stored) if failed else []
        suites = tuple(
            findings.of_published(
                str(verified.table), each, waivers_of_results(waivers, each.receipt.validation_id).values()
            )
            for each in verified.published
        )
        suites += tuple(findings.of_dry_run(str(verified.table), tried) for tried in verified.unpublished)
        found = findings.TargetFindings(str(verified.table), suites, tuple(verified.problems))
        document = verified.to_json_dict
    else:
        from karhutla_dq.engine.local import validate

        if suite is None:
            raise ConfigError("Name the suite to hold the data to, with --suite FILE. `karhutla-dq suggest` drafts one")
        with reader_notes() as notes, progress_line() as progress:
            validation = validate(
                target,
                suite,
                table,
                parameters,
                engine,
                read=given_read_options(),
                result_format=result_format,
                project=project_folder(),
                progress=progress,
            )
        found = findings.TargetFindings(validation.target, (findings.of_validation(validation, notes),))
        document = validation.to_json_dict

    style = style or _FORMAT_BY_ENDING.get(output.suffix.lower() if output else "", "text")
    results = json.dumps(document(), indent=2) + "\n" if style == "json" else _render(found, style)
    if output:
        write_output(output, click.unstyle(results))
        click.echo(_render(found, "text"), nl=False)
    else:
        # XML and HTML declare UTF-8, whatever the terminal's own encoding is.
        click.echo(results if style == "text" else results.encode(), nl=False)
    conclude(found.passed)


def _render(found: "TargetFindings", style: str) -> str:
    text: str = import_module(f"karhutla_dq.cli.output.{style}").render(found)
    return text
