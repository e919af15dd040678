"""Turns a project's folder into Dagster definitions."""

import gc
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import dagster as dg

from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.orchestration.as_loaded import checks_of_parent, keep_graph, leave_checks
from karhutla_dq.orchestration.asset_checks import table_checks
from karhutla_dq.orchestration.assets import broken_file, external_table, loaded_table, report_asset, split_tables
from karhutla_dq.orchestration.checkpoints import checkpoint_job, checkpoint_schedule
from karhutla_dq.orchestration.dbt import keys_of_dbt_assets
from karhutla_dq.orchestration.hidden_inputs import add_hidden_inputs
from karhutla_dq.orchestration.keys import use_dbt_assets
from karhutla_dq.orchestration.loads import load_job, load_schedule
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.orchestration.resources import Loader, Reporter, Users, Verifier
from karhutla_dq.orchestration.sensors import (
    alert_sensor,
    build_sensor,
    files_sensor,
    report_sensor,
    revalidation_sensor,
    split_sensor,
)
from karhutla_dq.project.checkpoints import tenant_name
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder

ROLES: Mapping[str, type[Loader | Verifier | Reporter]] = {"loader": Loader, "verifier": Verifier, "reporter": Reporter}


def build_definitions(
    project_dir: str | Path = ".",
    *,
    roles: Collection[str] = tuple(ROLES),
    resources: Users | None = None,
    defined_elsewhere: Collection[str] = (),
    dbt_assets: Collection[dg.AssetsDefinition] = (),
    executor: dg.ExecutorDefinition | None = dg.in_process_executor,
) -> dg.Definitions:
    """An asset for each table and report, and an asset check for each rule. It needs no running warehouse.

    If one is running, it is asked which tables lie behind the views that the project reads.

    Args:
        project_dir: The folder that holds suites/ and config/.
        roles: Whose definitions to build. The loader has the tables that the project loads, the verifier has the
            checks and the external tables, and the reporter has the reports.
        resources: Replacements for the `loader`, `verifier` and `reporter` resources.
        defined_elsewhere: Tables that are assets of your own. They get their checks, and no second asset.
        dbt_assets: Your assets of dagster-dbt. Their tables and sources get their checks, and no second asset.
        executor: In-process, since a process for each step costs seconds. None leaves the choice to your project.
    """
    with _collector_paused():
        outline = Outline(Project(project_dir))
        _follow_views(outline, next((role for role in ROLES if role in roles), None))
        keep_graph(outline)
        of_dbt = keys_of_dbt_assets(outline, dbt_assets) if dbt_assets else {}
        use_dbt_assets(outline.project, of_dbt)
        return definitions_of(outline, roles, resources, [*defined_elsewhere, *map(str, of_dbt)], executor)


def _follow_views(outline: Outline, user: str | None) -> None:
    """Adds the tables behind views to the outline, if a warehouse is running. It starts none."""
    if user is None or not any(table.external and not table.suites for table in outline.tables.values()):
        return
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.route import warehouse_url

    project = outline.project
    with suppress(KarhutlaError), ExitStack() as opened:
        if warehouse_url(project) or RunFolder(project).find():
            add_hidden_inputs(outline, lambda: opened.enter_context(connect(project, user)))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would scan the objects of thousands of checks again and again."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # Together these move them to the oldest generation, with no scan.
            gc.freeze()
            gc.unfreeze()
        if collecting:
            gc.enable()


def definitions_of(
    outline: Outline,
    roles: Collection[str] = tuple(ROLES),
    resources: Users | None = None,
    defined_elsewhere: Collection[str] = (),
    executor: dg.ExecutorDefinition | None = dg.in_process_executor,
) -> dg.Definitions:
    roles = [roles] if isinstance(roles, str) else roles
    for role in [*roles, *(resources or {})]:
        if role not in ROLES:
            raise ConfigError(f"{role!r} is not one of the roles {', '.join(ROLES)}.{did_you_mean(role, ROLES)}")
    theirs = set(map(TableName.parse, defined_elsewhere))
    loaded = checks_of_parent(outline.project) if "verifier" in roles else None
    tables = [table for table in outline.tables.values() if table.name not in theirs]

    assets = [broken_file(label, outline) for label in outline.broken]
    checked, checks, jobs = [], [], []
    if "loader" in roles:
        assets += [loaded_table(table, outline) for table in tables if not table.config.external]
        assets += [split_tables(table, outline) for table in outline.tables.values() if table.config.quarantine]
    if "verifier" in roles:
        assets += [external_table(table, outline) for table in tables if table.external]
        checked = [
            table for table in outline.tables.values() if (table.suites if loaded is None else table.name in loaded)
        ]
        copied = {table.name for table in checked if table.name in theirs and table.config.dbt and table.config.duckdb}
        if copied and "loader" not in roles:
            raise ConfigError(
                "Checks on the assets of dbt on DuckDB first copy its tables, and so need the role loader"
            )
        checks = [
            table_checks(table, outline, loaded[table.name] if loaded else None, copies=table.name in copied)
            for table in checked
        ]
        shown = ({spec.name: spec.blocking for spec in each.check_specs} for each in checks)
        leave_checks(outline.project, dict(zip((table.name for table in checked), shown, strict=True)))
    if "reporter" in roles:
        assets += [report_asset(report, outline) for report in outline.reports.values()]
    if "verifier" in roles and any(table.external and table.name not in theirs for table in checked):
        jobs.append(
            dg.define_asset_job(
                tenant_name(outline.project, "run_project") if outline.tenant else "run_project",
                dg.AssetSelection.assets(*assets) | dg.AssetSelection.checks(*checks),
                description="Loads, checks and reports. Unlike Materialize all, it checks the external tables too.",
            )
        )

    identities = {role: ROLES[role](project_dir=str(outline.project.root)) for role in roles}
    users = {**identities, **(resources or {})}
    definitions = dg.Definitions(assets=assets, asset_checks=checks, jobs=jobs, resources=users, executor=executor)
    return dg.Definitions.merge(definitions, _automation(outline, {role: users[role] for role in roles}))


def _automation(outline: Outline, users: Users) -> dg.Definitions:
    """Builds the jobs, schedules and sensors. Sensors exist even with nothing to do, since ticks read the files."""
    if "config/project.yaml" in outline.broken:
        return dg.Definitions()  # Not even the tenant is known.
    project, schedules, sensors = outline.project, [], []
    jobs: list[dg.JobDefinition] = []
    if "verifier" in users:
        files = [file for file in outline.checkpoints.values() if file.has_job]
        by_name = {file.name: checkpoint_job(project, file, users) for file in files}
        jobs += by_name.values()
        schedules += [checkpoint_schedule(project, file, by_name[file.name]) for file in files]
        sensors += [revalidation_sensor(project, users), files_sensor(project, by_name), alert_sensor(project)]
    if "loader" in users:
        for table in outline.tables.values():
            if table.config.dated_files:
                jobs.append(load_job(project, table, users))
                schedules.append(load_schedule(project, table, jobs[-1]))
        sensors += [split_sensor(project, users), build_sensor(project, users)]
    if "reporter" in users:
        sensors.append(report_sensor(project, users))
    return dg.Definitions(jobs=jobs, schedules=list(filter(None, schedules)), sensors=sensors)
