"""The product's story, acted out on a copy of the example project. Each act checks its own outcome."""

import os
import shlex
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import pyarrow.parquet as pq

import karhutla_dq
from karhutla_dq.cli.exit_status import Exit
from karhutla_dq.cli.outcomes import outcome_lines, step_line
from karhutla_dq.cli.output.chain import chain_lines
from karhutla_dq.client.client import Client
from karhutla_dq.client.local import stop_server
from karhutla_dq.client.reports import gate, lineage, run_report, verify_report
from karhutla_dq.disk import sha256
from karhutla_dq.errors import Code, ConfigError, Refused
from karhutla_dq.orchestration.runs import AssetState, AssetSummary, run_assets
from karhutla_dq.project.archive import local_folder
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.evidence import MANIFEST, RESULT
from karhutla_dq.protocol.keys import Keys

PARTS = ("config", "data", "suites")
_PUNCTUALITY, _WEATHER = "carrier_punctuality", "weather_delays"


def example_folder() -> Path:
    """Inside the package when it came from a wheel, and beside it in a checkout."""
    package = Path(karhutla_dq.__file__).parent
    return package / "example" if (package / "example").is_dir() else package.parent


def run_demo(folder: Path | None) -> None:
    # The demo edits rows, so it must never find the user's own warehouse, nor add to their Dagster's history.
    for name in [name for name in os.environ if name.startswith("KARHUTLA_") or name == "DAGSTER_HOME"]:
        del os.environ[name]
    project = _copy_example(example_folder(), PARTS, folder)
    click.secho("No report leaves on data that nobody verified.", bold=True)
    click.echo("This runs for real, on every flight out of New York in February 2013.")
    try:
        with Client(project) as client:
            outcomes = _load_and_check(project)
            report = _a_report_is_signed(project, outcomes[_PUNCTUALITY])
            _bad_data_blocks_a_report(client, outcomes[_WEATHER])
            _a_correction_goes_into_the_file(client)
            _nobody_signs_their_own_work(client)
            _bad_rows_are_set_aside(client)
    finally:
        stop_server(project)
    _next_steps(project, report)


def copy_month_end(folder: Path | None) -> None:
    source = example_folder() / "examples" / "month-end"
    project = _copy_example(source, ("config", "suites", "send_files.py", ".gitignore"), folder)
    click.echo(f"Copied the example of a month's close, which docs/month-end.md walks through, to {project.root}")
    click.echo(f"Next: cd {shlex.quote(str(folder or project.root))} && python send_files.py && karhutla-dq run")


def _copy_example(source: Path, parts: Iterable[str], folder: Path | None) -> Project:
    try:
        folder = folder or Path(tempfile.mkdtemp(prefix="karhutla-demo-"))
        if folder.exists() and any(folder.iterdir()):
            raise ConfigError(f"{folder} is not empty. Give a new folder, or none for a scratch one")
        for part in (source / name for name in parts):
            # Contents only: an installed package may be read-only, and this copy is for editing.
            for file in filter(Path.is_file, part.rglob("*")) if part.is_dir() else [part]:
                (target := folder / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
    except OSError as error:
        raise ConfigError(f"The example cannot be copied: {error.filename}: {error.strerror}") from None
    return Project(folder)


def _load_and_check(project: Project) -> dict[str, AssetSummary]:
    _act("1. Dagster loads the tables, and runs their Great Expectations suites as asset checks")
    outcomes = _through_dagster(project)
    failed = [outcome.name for outcome in outcomes.values() if outcome.state in (AssetState.FAILED, AssetState.ERROR)]
    _expect(failed == ["warehouse.main.weather"], "the weather table to fail, and no other")
    _say("The faults are the data's own. Warnings are recorded, and only a critical rule blocks.")
    return outcomes


def _a_report_is_signed(project: Project, outcome: AssetSummary) -> Path:
    _act("2. The report on verified tables comes out signed")
    folder, tables = _signed(project, outcome)
    for row in pq.read_table(folder / RESULT).slice(0, 3).to_pylist():
        _say(f"  {row['airline']:26}{row['flights']:,} flights   {row['on_time_percent']}% on time")
    _say(f"Its signature holds. It names the exact contents of {' and '.join(tables)}, and who verified them.")
    return folder


def _bad_data_blocks_a_report(client: Client, outcome: AssetSummary) -> None:
    _act("3. One impossible reading blocks the weather report")
    reporter = client.connection("reporter")
    (top,) = reporter.query("FROM weather ORDER BY wind_speed DESC LIMIT 1").read_all().to_pylist()
    _say(f"The station at {top['origin']} logged a wind of {top['wind_speed']:,.0f} mph on {top['day']} February.")
    _expect(outcome.state is AssetState.SKIPPED, f"Dagster to hold back {_WEATHER}")
    _say("Dagster held the report back. Asking the warehouse directly does not help:")
    _refused(client, "reporter", _WEATHER, "failed_critical")
    _say("The gate follows each table back to its file. `karhutla-dq lineage` shows this chain, and more:")
    found = lineage(reporter, _WEATHER)
    for line in chain_lines(_WEATHER, found.chain, found.problems, brief=True):
        _say(f"  {line}")


def _a_correction_goes_into_the_file(client: Client) -> None:
    _act("4. Someone corrects a name in the table, and the gate closes until the file is corrected")
    project, old, new = client.project, "JetBlue Airways", "JetBlue Airways Corp."
    edit = f"UPDATE airlines SET name = '{new}' WHERE name = '{old}'"
    _say(f"  {edit}")
    _expect(client.connection("loader").execute(edit) == 1, "the edit to change one row")
    _expect(client.validate("airlines").passed, "the edited table to pass its suite")
    _say("The table still passes every rule, but it is no longer what its file holds:")
    _refused(client, "reporter", _PUNCTUALITY, "edited")
    _say("The same correction is made in data/airlines.parquet, and that is loaded:")
    airlines = pq.read_table(file := project.root / "data" / "airlines.parquet")
    names = [[new if name == old else name for name in airlines["name"].to_pylist()]]
    pq.write_table(airlines.set_column(airlines.column_names.index("name"), "name", names), file)
    folder, _ = _signed(project, _through_dagster(project, _PUNCTUALITY)[_PUNCTUALITY])
    digest = sha256(file)
    _expect(new in pq.read_table(folder / RESULT)["airline"].to_pylist(), "the report to hold the correction")
    _expect(digest in (folder / MANIFEST).read_text(), "the manifest to name the corrected file")
    _say(f"The new report's manifest names the corrected file by its SHA-256, {digest[:12]}...")


def _nobody_signs_their_own_work(client: Client) -> None:
    _act("5. The verifier cannot issue a report on its own verdict, even when given the report's role")
    with _edited(client.project.root / "config" / "reports.yaml", "[reporter]", "[reporter, dq_runner]"):
        _refused(client, "verifier", _PUNCTUALITY, "same_identity")


def _bad_rows_are_set_aside(client: Client) -> None:
    _act("6. With a quarantine, the wind reading is set aside, and the weather report is signed")
    project, origin = client.project, "file: data/weather.parquet"
    _say("The weather table gets `quarantine: { max_rate: 0.05 }`, and its report reads weather_valid.")
    _edit(project.root / "config" / "tables.yaml", origin, f"{origin}\n    quarantine: {{ max_rate: 0.05 }}")
    reports = project.root / "config" / "reports.yaml"
    _edit(reports, "warehouse.main.weather", "warehouse.main.weather_valid")
    _edit(reports, "blocks this one.", "is set aside in weather_quarantine.")
    outcomes = _through_dagster(project, "weather_quarantine", _WEATHER)
    aside = "SELECT wind_speed, _dq_failed_rules[1] AS rule FROM weather_quarantine ORDER BY 1 DESC NULLS LAST LIMIT 1"
    folder, _ = _signed(project, outcomes[_WEATHER])
    (worst,) = client.connection("reporter").query(aside).read_all().to_pylist()
    top = max(pq.read_table(folder / RESULT)["top_wind_mph"].to_pylist())
    _expect(top < worst["wind_speed"], "the report to leave out the impossible reading")
    _say(f"The {worst['wind_speed']:,.0f} mph reading is in weather_quarantine, tagged {worst['rule']}.")
    _say(f"The verifier proved that no row was lost. The report's strongest wind is {top:.0f} mph.")


def _signed(project: Project, outcome: AssetSummary) -> tuple[Path, list[str]]:
    """The report's folder, and the tables on whose validations it was signed."""
    folder = local_folder(project, outcome.location) if outcome.location else None
    report = folder and verify_report(folder, Keys(project.state).trusted())
    if not (folder and report and report.validations):
        raise _unexpected(f"{outcome.name} to be signed on validations, and its signature to hold")
    return folder, [validation["table_name"].rpartition(".")[2] for validation in report.validations]


def _next_steps(project: Project, report: Path) -> None:
    _act("The signed report")
    click.echo(f"   {report}")
    _act("Try next")
    # `make demo` runs this from a virtual environment that the user has not activated.
    scripts = Path(sys.executable).parent
    if not shutil.which("karhutla-dq") and (scripts / "activate").exists():
        click.echo(f"   . {shlex.quote(str(scripts / 'activate'))}")
    click.echo(f"   cd {shlex.quote(str(project.root))}")
    for arguments, purpose in [
        ("dev", "see these runs and checks in Dagster's UI"),
        (f"lineage {_WEATHER}", "the chain from the report back to its files"),
        ("sql 'FROM weather_quarantine'", "the rows that were set aside"),
        ("run", "again, after you edit a rule in suites/"),
    ]:
        click.echo(f"   karhutla-dq {arguments:31}{click.style(f'# {purpose}', dim=True)}")
    click.echo(f"   karhutla-dq report verify {report.relative_to(project.root)}")


def _through_dagster(project: Project, *names: str) -> dict[str, AssetSummary]:
    with step_line() as progress:
        outcomes = run_assets(project, names, progress=progress)
    for line in outcome_lines(outcomes):
        click.echo(f"     {line}")
    return {outcome.name: outcome for outcome in outcomes}


def _refused(client: Client, user: str, report: str, reason: str) -> None:
    connection = client.connection(user)
    try:
        run_report(connection, report)
    except Refused as refusal:
        _expect(refusal.code is Code.GATE_CLOSED, f"the gate to refuse {report}, and not {refusal}")
    else:
        raise _unexpected(f"the warehouse to refuse {report} to the {user}")
    problem, *_ = gate(connection, report).problems
    _expect(problem.reason == reason, f"{report} to be refused as {reason}, and not as {problem.reason}")
    _say(f"  {click.style('refused', fg='red', bold=True)} {report}, for the {user}: {problem.reason}")
    _say(f"          {problem.cause}.")


def _edit(file: Path, old: str, new: str) -> None:
    file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))


@contextmanager
def _edited(file: Path, old: str, new: str) -> Iterator[None]:
    original = file.read_bytes()
    _edit(file, old, new)
    try:
        yield
    finally:
        file.write_bytes(original)


def _act(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


def _say(text: str) -> None:
    click.echo(textwrap.indent(text, "   "))


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise _unexpected(what)


def _unexpected(what: str) -> SystemExit:
    click.echo(f"\nThe demo expected {what}. It came out otherwise.", err=True)
    return SystemExit(Exit.FAILED)
