"""The assets: one for each table and each report, and one that stands for each file that cannot be read."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from karhutla_dq.client.loading import TableState
from karhutla_dq.client.reports import IssuedReport
from karhutla_dq.orchestration.failures import StepFailure
from karhutla_dq.orchestration.keys import file_key, op_name, report_key, table_key, table_of
from karhutla_dq.orchestration.markdown import as_code, as_text
from karhutla_dq.orchestration.outline import ReportOutline, TableOutline
from karhutla_dq.orchestration.resources import Loader, Reporter, Verifier
from karhutla_dq.project.checkpoints import BATCHES_TAG

# With several groups, the lineage page opens with each folded into one box.
_GROUP = "karhutla_dq"
_PARTS = (
    "Every row of {}, with the rules that it breaks and when it arrived.",
    "The rows of {} that break no critical rule. Reports read these.",
    "The rows of {} that were set aside.",
)


def table_metadata(state: TableState) -> dict[str, Any]:
    columns = [dg.TableColumn(name, kind) for name, kind in state.columns.items()]
    rows = {} if state.rows is None else {"dagster/row_count": state.rows}
    return rows | {"dagster/column_schema": dg.TableSchema(columns), "snapshot_id": state.snapshot_id}


def batches_asked(context: dg.OpExecutionContext) -> str | None:
    """By the run's tag, or else by its partition."""
    return context.run.tags.get(BATCHES_TAG) or (context.partition_key if context.has_partition_key else None)


def _with_sql(description: str | None, sql: str) -> str:
    return f"{description or 'Built by SQL.'}\n\n{as_code(sql)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def loaded_table(table: TableOutline, blockers: Sequence[dg.AssetKey]) -> dg.AssetsDefinition:
    config, key = table.config, table_key(table.name)
    if config.sql:
        description, kind = _with_sql(config.description, config.sql), "sql"
    elif config.duckdb:
        description, kind = config.description or f"Copied from a table in `{config.duckdb.path}`.", "duckdb"
    else:
        description, kind = config.description or f"Loaded from `{config.file}`.", "file"
    spec = dg.AssetSpec(
        key,
        deps=[*map(table_key, sorted(table.parents)), *blockers],
        description=as_text(table.problem) if table.problem else description,
        metadata={"dagster/table_name": str(table.name)},
        group_name=_GROUP,
        kinds={"duckdb", kind},
        code_version=_digest(config.model_dump_json(exclude={"description"})),
    )

    @dg.multi_asset(name=op_name("load", key), specs=[spec])
    def load(context: dg.AssetExecutionContext, loader: Loader) -> dg.MaterializeResult[None]:
        if table.problem:
            raise StepFailure(table.problem)
        state = loader.load(table.name, batches_asked(context.op_execution_context), context.log_event)
        return dg.MaterializeResult(metadata=table_metadata(state), data_version=dg.DataVersion(state.snapshot_id))

    return load


def split_tables(
    source: TableOutline, parts: Sequence[TableOutline], blockers: Sequence[dg.AssetKey]
) -> dg.AssetsDefinition:
    """One step rebuilds all three, whichever are selected."""
    problem = next((part.problem for part in parts if part.problem), None)
    parents = frozenset.intersection(*(part.parents for part in parts))  # less those that lead round in a circle
    specs = [
        dg.AssetSpec(
            table_key(part.name),
            deps=[*map(table_key, sorted(parents)), *blockers],
            description=as_text(problem or part.config.description or words.format(source.name.table)),
            metadata={"dagster/table_name": str(part.name)},
            group_name=_GROUP,
            kinds={"duckdb"},
            skippable=True,
        )
        for part, words in zip(parts, _PARTS, strict=True)
    ]

    @dg.multi_asset(name=op_name("split", table_key(source.name)), specs=specs, can_subset=True)
    def split(context: dg.AssetExecutionContext, loader: Loader) -> Iterator[dg.MaterializeResult[None]]:
        if problem:
            raise StepFailure(problem)
        for rule, why in loader.split(source.name)["skipped"].items():
            context.log.warning(f"No row is tagged with the warning {rule}. {why}")
        for key in sorted(context.selected_asset_keys):
            state = loader.state(table_of(key))
            version = dg.DataVersion(state.snapshot_id)
            yield dg.MaterializeResult(asset_key=key, metadata=table_metadata(state), data_version=version)

    return split


def external_table(table: TableOutline) -> dg.AssetsDefinition:
    key = table_key(table.name)
    spec = dg.AssetSpec(
        key,
        description=table.config.description or "Loaded by someone else.",
        metadata={"dagster/table_name": str(table.name)},
        group_name=_GROUP,
        kinds={table.engine},
    )

    def observe(verifier: Verifier) -> Iterator[dg.ObserveResult]:
        try:
            state = verifier.state(table.name)
        except StepFailure as failure:
            # A report or a rule may read a view, which has no snapshot. The gate goes by the tables behind it.
            if " is a view. " not in str(failure.error):
                raise
            yield dg.ObserveResult(metadata={"view": True})
            return
        yield dg.ObserveResult(metadata=table_metadata(state), data_version=dg.DataVersion(state.snapshot_id))

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        asset: dg.AssetsDefinition = dg.multi_observable_source_asset(name=op_name("observe", key), specs=[spec])(
            observe
        )
    return asset


def report_asset(report: ReportOutline, blockers: Sequence[dg.AssetKey]) -> dg.AssetsDefinition:
    key, description = report_key(report.name), _with_sql(report.config.description, report.config.sql)
    spec = dg.AssetSpec(
        key,
        deps=[*map(table_key, sorted(report.tables)), *blockers],
        description=as_text(report.problem) if report.problem else description,
        group_name=_GROUP,
        kinds={"sql", "parquet"},
        code_version=_digest(report.config.model_dump_json(exclude={"description"})),
    )

    # The warehouse reads the values and fills in the defaults, as it does for every other caller.
    fields = {
        name: dg.Field(
            str if each.type == "text" else Any,
            is_required=False,
            description=as_text(f"{each.description or ''} Type: {each.type}. Default: {each.default}.".strip()),
        )
        for name, each in report.config.parameters.items()
    }

    @dg.multi_asset(name=op_name("issue", key), specs=[spec], config_schema=fields)
    def issue(context: dg.AssetExecutionContext, reporter: Reporter) -> dg.MaterializeResult[None]:
        if report.problem:
            raise StepFailure(report.problem)
        return report_result(reporter.issue(report.name, context.op_execution_context.op_config))

    return issue


def report_result(issued: IssuedReport) -> dg.MaterializeResult[None]:
    return dg.MaterializeResult(
        metadata={
            "dagster/row_count": issued.rows,
            "report_id": issued.report_id,
            "location": issued.location,
            "snapshot_id": issued.snapshot_id,
            "manifest_sha256": issued.manifest_sha256,
        },
        data_version=dg.DataVersion(issued.report_id),
    )


def broken_file(label: str, problem: str) -> dg.AssetsDefinition:
    key = file_key(label)

    @dg.multi_asset(
        name=op_name("read", key),
        specs=[dg.AssetSpec(key, description=as_text(problem), group_name="broken_files")],
        check_specs=[dg.AssetCheckSpec("can_be_read", asset=key, description="The file is valid.", blocking=True)],
    )
    def read() -> Iterator[dg.AssetCheckResult]:
        yield dg.AssetCheckResult(passed=False, description=as_text(problem))
        raise StepFailure(problem)

    return read
