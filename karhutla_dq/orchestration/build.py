"""Turns a project's folder into Dagster definitions."""

import gc
from collections.abc import Collection, Mapping
from pathlib import Path

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.orchestration.assets import broken_file, external_table, loaded_table, report_asset, split_tables
from karhutla_dq.orchestration.automation import automation
from karhutla_dq.orchestration.checks import table_checks
from karhutla_dq.orchestration.keys import file_key
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.orchestration.resources import Loader, Reporter, Verifier, WarehouseUser
from karhutla_dq.orchestration.tenants import under_tenant
from karhutla_dq.project.checkpoints import tenant_name
from karhutla_dq.project.project import Project
from karhutla_dq.rules.quarantine import parts_of

ROLES: Mapping[str, type[Loader | Verifier | Reporter]] = {"loader": Loader, "verifier": Verifier, "reporter": Reporter}


def build_definitions(
    project_dir: str | Path = ".",
    *,
    roles: Collection[str] = tuple(ROLES),
    resources: Mapping[str, WarehouseUser] | None = None,
    defined_elsewhere: Collection[str] = (),
    executor: dg.ExecutorDefinition | None = dg.in_process_executor,
) -> dg.Definitions:
    """An asset for each table and report, and an asset check for each rule. It needs no running warehouse.

    Args:
        project_dir: The folder that holds suites/ and config/.
        roles: Whose definitions to build. The loader has the tables that the project loads, the verifier has the
            checks and the external tables, and the reporter has the reports.
        resources: Replacements for the `loader`, `verifier` and `reporter` resources.
        defined_elsewhere: Tables that are assets of your own. They get their checks, and no second asset.
        executor: In-process, since a process for each step costs seconds. None leaves the choice to your project.
    """
    # Thousands of checks make many lasting objects, which the collector would scan again and again as they grow.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return definitions_of(Outline(Project(project_dir)), roles, resources, defined_elsewhere, executor)
    finally:
        if collecting:
            gc.enable()


def definitions_of(
    outline: Outline,
    roles: Collection[str] = tuple(ROLES),
    resources: Mapping[str, WarehouseUser] | None = None,
    defined_elsewhere: Collection[str] = (),
    executor: dg.ExecutorDefinition | None = dg.in_process_executor,
) -> dg.Definitions:
    roles = [roles] if isinstance(roles, str) else roles
    for role in [*roles, *(resources or {})]:
        if role not in ROLES:
            raise ConfigError(f"{role!r} is not one of the roles {', '.join(ROLES)}.{did_you_mean(role, ROLES)}")
    theirs = set(map(TableName.parse, defined_elsewhere))
    tables = [table for table in outline.tables.values() if table.name not in theirs]

    assets = [broken_file(label, problem) for label, problem in outline.broken.items()]
    blockers = list(map(file_key, outline.blockers))
    checks, jobs = [], []
    if "loader" in roles:
        assets += [loaded_table(table, blockers) for table in tables if not table.config.external]
        assets += [
            split_tables(table, [outline.tables[part] for part in parts_of(table.name)], blockers)
            for table in outline.tables.values()
            if table.config.quarantine
        ]
    if "verifier" in roles:
        assets += [external_table(table) for table in tables if table.external]
        checks = [table_checks(table, outline) for table in outline.tables.values() if table.suites]
    if "reporter" in roles:
        assets += [report_asset(report, blockers) for report in outline.reports.values()]
    assets, checks = under_tenant(outline.tenant, assets), under_tenant(outline.tenant, checks)
    if "verifier" in roles and any(table.external and table.suites for table in tables):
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
    return dg.Definitions.merge(definitions, automation(outline, {role: users[role] for role in roles}))
