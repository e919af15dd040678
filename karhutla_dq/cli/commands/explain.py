from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from karhutla_dq.cli.main import Exit, current_project, project_option
from karhutla_dq.cli.parameters import parameters_option
from karhutla_dq.cli.read_options import given_read_options, read_options
from karhutla_dq.cli.targets import check_output, project_table
from karhutla_dq.errors import ConfigError

if TYPE_CHECKING:
    from karhutla_dq.rules.results import RuleResult
    from karhutla_dq.rules.suite import Suite
    from karhutla_dq.sources.source import Dataset


@click.command("explain")
@project_option
@click.argument("target")
@click.option("--suite", metavar="FILE", help="A GX suite. A project table is otherwise held to all of its suites.")
@click.option("--table", metavar="NAME", help="The table or view of a database.")
@click.option(
    "--export",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write every row that breaks a row-level rule to this .parquet or .csv file.",
)
@click.option("--as", "user", default="verifier", show_default=True, help="Whose masks apply to a project table.")
@parameters_option
@read_options
def command(
    target: str, suite: str | None, table: str | None, export: Path | None, user: str, parameters: dict[str, Any]
) -> None:
    """Show why rules fail. It publishes and stores nothing. Exits with 1 if a critical rule fails.

    \b
    karhutla-dq explain warehouse.main.weather
    karhutla-dq explain orders.csv --suite orders.json --export bad.csv
    """
    from karhutla_dq.advice.explaining import explain
    from karhutla_dq.cli.output.explanation import render
    from karhutla_dq.client.client import Client, under_masks
    from karhutla_dq.client.reading import last_passes, seen_by
    from karhutla_dq.engine.local import open_for, parse_options, together
    from karhutla_dq.engine.run import run_suite
    from karhutla_dq.project.reading import ReadOptions
    from karhutla_dq.rules.formats import SUMMARY
    from karhutla_dq.rules.suite import load_suite

    project = current_project()
    stored = project_table(target)
    if export:
        check_output(export, target, suite)
        if export.suffix.lower() not in (".parquet", ".csv"):
            raise ConfigError(f"--export writes a .parquet or a .csv file, not {export.name}")
    with ExitStack() as stack:
        problems: tuple[str, ...] = ()
        tagged: list[str] = []
        masks: dict[str, list[str]] = {}
        if stored:
            client = stack.enter_context(Client(project))
            suites, problems = client.suites(stored, suite, parameters)
            dataset, tagged, masks = seen_by(client.connection(user), stored)
            readings = [[(dataset, each)] for each in suites]
        elif suite:
            suites = [load_suite(suite, parameters, modules=project.settings.expectation_modules, root=project.root)]
            read = parse_options(ReadOptions, given_read_options(), "The read options")
            readings = [stack.enter_context(open_for(suites[0], target, table, read, whole=True))]
        else:
            raise ConfigError("Name the suite whose failures to explain, with --suite FILE")

        results: list[RuleResult] = []
        for each, parts in zip(suites, readings, strict=True):
            runs, explanations = [], []
            for dataset, part in parts:
                runs.append(run_suite(dataset, part, result_format=SUMMARY, refused=under_masks(part, masks)))
                explanations += explain(dataset, [r for r in runs[-1].results if not r.success], tagged)
            validation = together(each, runs)
            explanations.sort(key=lambda explanation: not explanation.result.rule.critical)
            click.echo(render(validation, explanations, last_passes(dataset, each.name) if stored else None))
            results += validation.results
        for problem in problems:
            click.echo(problem, err=True)
        if export:
            dataset = _reading_of(readings[0], results)
            click.echo(f"Wrote {_export(dataset, results, export):,} rows to {export}", err=True)
    passed = not problems and all(result.success or not result.rule.critical for result in results)
    click.get_current_context().exit(Exit.PASSED if passed else Exit.FAILED)


def _reading_of(parts: "list[tuple[Dataset, Suite]]", results: "list[RuleResult]") -> "Dataset":
    """The one on which the rows that fail can be found."""
    failing = {result.rule for result in results if result.result.get("unexpected_count") or not result.success}
    needed = [dataset for dataset, part in parts if failing & set(part.rules)] or [parts[0][0]]
    if len(needed) > 1:
        raise ConfigError(
            "Nothing was exported: some rules that fail read a column as it is written, and others read it parsed."
            " Export each kind from a suite of its own."
        )
    return needed[0]


def _export(dataset: "Dataset", results: "list[RuleResult]", path: Path) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from karhutla_dq.advice.explaining import failing_rows
    from karhutla_dq.errors import DataError
    from karhutla_dq.sources.export import write_csv
    from karhutla_dq.sources.source import QueryError

    def count(batch: pa.RecordBatch) -> pa.RecordBatch:
        sizes.append(len(batch))
        return batch

    sizes: list[int] = []
    partial = path.with_name(f".{path.name}.partial")
    try:
        rows = dataset.source.stream(dataset.source.spell(failing_rows(dataset, results)))
        counted = pa.RecordBatchReader.from_batches(rows.schema, map(count, rows))
        if path.suffix.lower() == ".csv":
            with partial.open("w", encoding="utf-8", newline="") as file:
                write_csv(counted, file)
        else:
            with pq.ParquetWriter(partial, rows.schema) as writer:
                for batch in counted:
                    writer.write_batch(batch)
        partial.replace(path)
    except (OSError, QueryError) as error:
        raise DataError(f"{path} was not written: {error}") from None
    finally:
        partial.unlink(missing_ok=True)
    return sum(sizes)
