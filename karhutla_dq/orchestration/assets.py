"""The assets: one for each table and each report, and one that stands for each file that cannot be read."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.keys import file_key, op_name, report_key, table_of
from karhutla_dq.orchestration.markdown import as_code, as_text
from karhutla_dq.orchestration.outline import Outline, ReportOutline, TableOutline
from karhutla_dq.orchestration.resources import Loader, Reporter, Verifier
from karhutla_dq.project.checkpoints import BATCHES_TAG, FORCE_TAG
from karhutla_dq.rules.quarantine import parts_of

if TYPE_CHECKING:
    from karhutla_dq.orchestration.outcomes import RunOutcome
    from karhutla_dq.protocol.reports import IssuedReport
    from karhutla_dq.protocol.tables import TableState

# With several groups, the lineage page opens with each folded into one box.
_GROUP = "karhutla_dq"
_PARTS = (
    "Every row of {}, with the rules that it breaks and when it arrived.",
    "The rows of {} that break no critical rule. Reports read these.",
    "The rows of {} that were set aside.",
)


def table_metadata(state: "TableState") -> dict[str, Any]:
    columns = [dg.TableColumn(name, kind) for name, kind in state.columns.items()]
    rows = {} if state.rows is None else {"dagster/row_count": state.rows}
    return rows | {"dagster/column_schema": dg.TableSchema(columns), "snapshot_id": state.snapshot_id}


def table_result(key: dg.AssetKey, state: "TableState") -> dg.MaterializeResult[None]:
    version = dg.DataVersion(state.snapshot_id)
    return dg.MaterializeResult(asset_key=key, metadata=table_metadata(state), data_version=version)


def report_result(key: dg.AssetKey, issued: "IssuedReport") -> dg.MaterializeResult[None]:
    facts = {name: getattr(issued, name) for name in ("report_id", "location", "snapshot_id", "manifest_sha256")}
    facts["state"] = issued.state
    metadata = {"dagster/row_count": issued.rows, **facts}
    return dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=dg.DataVersion(issued.report_id))


def _results(context: dg.AssetExecutionContext, outline: Outline, outcomes: Iterable["RunOutcome"]) -> Iterator[Any]:
    """Records the outcomes of an asset's step, and yields its assets' results."""
    from karhutla_dq.client.checkpoints import ReportIssued
    from karhutla_dq.orchestration.outcomes import TableObserved, TableWritten
    from karhutla_dq.orchestration.recording import recorded

    for outcome in recorded(context.op_execution_context, outcomes):
        match outcome:
            case TableWritten():
                yield table_result(outline.keys.of(outcome.table), outcome.state)
            case TableObserved(state=state) if state:
                yield dg.ObserveResult(metadata=table_metadata(state), data_version=dg.DataVersion(state.snapshot_id))
            case TableObserved():
                yield dg.ObserveResult(metadata={"view": True})
            case ReportIssued():
                yield report_result(report_key(outcome.name, outline.tenant), outcome.report)


def batches_asked(context: dg.OpExecutionContext) -> str | None:
    """The batches that the run was started for: those of its tag, or else its partition."""
    return context.run.tags.get(BATCHES_TAG) or (context.partition_key if context.has_partition_key else None)


def is_forced(context: dg.OpExecutionContext) -> bool:
    return context.run.tags.get(FORCE_TAG) == "true"


def _with_sql(description: str | None, sql: str) -> str:
    return f"{description or 'Built by SQL.'}\n\n{as_code(sql)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _step(
    name: str, specs: Sequence[dg.AssetSpec], parents: Iterable[TableName], outline: Outline, **options: Any
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """Like `dg.multi_asset`. The step waits for `parents`, and for the broken files that block everything."""
    after = [outline.keys.of(table) for table in sorted(parents)]
    after += [file_key(label, outline.tenant) for label in outline.blockers]
    # As `deps`, a_b/c and a/b_c would get one name, and the step would wait for only one of them.
    ins = {op_name("after", key): dg.AssetIn(key, dagster_type=dg.Nothing) for key in after}
    outs = {
        spec.key.to_python_identifier(): dg.AssetOut.from_spec(spec, dg.Nothing, is_required=not spec.skippable)
        for spec in specs
    }
    return dg.multi_asset(name=name, ins=ins, outs=outs, **options)


def _table_spec(table: TableOutline, outline: Outline, **facts: Any) -> dg.AssetSpec:
    key, metadata = outline.keys.of(table.name), {"dagster/table_name": str(table.name)}
    return dg.AssetSpec(key, metadata=metadata, group_name=_GROUP, **facts)


def loaded_table(table: TableOutline, outline: Outline) -> dg.AssetsDefinition:
    config = table.config
    if config.sql:
        description, kind = _with_sql(config.description, config.sql), "sql"
    elif config.dbt:
        description, kind = config.description or f"Copied from dbt's `{config.dbt.node_id}`.", "dbt"
    elif config.duckdb:
        description, kind = config.description or f"Copied from a table in `{config.duckdb.path}`.", "duckdb"
    else:
        description, kind = config.description or f"Loaded from `{config.file}`.", "file"
    spec = _table_spec(
        table,
        outline,
        description=as_text(table.problem) if table.problem else description,
        kinds={"duckdb", kind},
        code_version=_digest(config.model_dump_json(exclude={"description"})),
    )

    @_step(op_name("load", spec.key), [spec], table.parents, outline)
    def load(context: dg.AssetExecutionContext, loader: Loader) -> Iterator[Any]:
        from karhutla_dq.orchestration import outcomes, steps

        refused = [outcomes.TableFailed(table.name, ConfigError(table.problem))] if table.problem else []
        run = context.op_execution_context
        loading = steps.load(loader.client(), table.name, batches_asked(run), force=is_forced(run))
        yield from _results(context, outline, refused or loading)

    return load


def split_tables(source: TableOutline, outline: Outline) -> dg.AssetsDefinition:
    """The three tables of a quarantine. One step rebuilds all three, whichever are selected."""
    parts = [outline.tables[part] for part in parts_of(source.name)]
    problem = next((part.problem for part in parts if part.problem), None)
    parents = frozenset.intersection(*(part.parents for part in parts))  # less those that lead round in a circle
    specs = [
        _table_spec(
            part,
            outline,
            description=as_text(problem or part.config.description or words.format(source.name.table)),
            kinds={"duckdb"},
            skippable=True,
        )
        for part, words in zip(parts, _PARTS, strict=True)
    ]

    @_step(op_name("split", outline.keys.of(source.name)), specs, parents, outline, can_subset=True)
    def split(context: dg.AssetExecutionContext, loader: Loader) -> Iterator[Any]:
        from karhutla_dq.orchestration import outcomes, steps

        chosen = [table_of(key) for key in sorted(context.selected_asset_keys)]
        refused = [outcomes.TableFailed(part, ConfigError(problem)) for part in chosen if problem]
        splitting = steps.split(loader.client(), source.name, chosen, force=is_forced(context.op_execution_context))
        yield from _results(context, outline, refused or splitting)

    return split


def external_table(table: TableOutline, outline: Outline) -> dg.AssetsDefinition:
    description = table.config.description or "Loaded by someone else."
    parents = [outline.keys.of(parent) for parent in sorted(table.parents)]
    spec = _table_spec(table, outline, description=description, kinds={table.engine}, deps=parents)

    def observe(context: dg.AssetExecutionContext, verifier: Verifier) -> Iterator[Any]:
        from karhutla_dq.orchestration import steps

        yield from _results(context, outline, steps.observe(verifier.client(), table.name))

    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        observable = dg.multi_observable_source_asset(name=op_name("observe", spec.key), specs=[spec])
        asset: dg.AssetsDefinition = observable(observe)
    return asset


def report_asset(report: ReportOutline, outline: Outline) -> dg.AssetsDefinition:
    key = report_key(report.name, outline.tenant)
    description = _with_sql(report.config.description, report.config.sql)
    spec = dg.AssetSpec(
        key,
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

    @_step(
        op_name("issue", key), [spec], report.tables | outline.relied_on(report.tables), outline, config_schema=fields
    )
    def issue(context: dg.AssetExecutionContext, reporter: Reporter) -> Iterator[Any]:
        from karhutla_dq.client.checkpoints import ReportFailed
        from karhutla_dq.orchestration import steps

        name, parameters = report.name, context.op_execution_context.op_config or {}
        refused = [ReportFailed(name, ConfigError(report.problem))] if report.problem else []
        yield from _results(context, outline, refused or steps.issue(reporter.client(), name, parameters))

    return issue


def broken_file(label: str, outline: Outline) -> dg.AssetsDefinition:
    key, problem = file_key(label, outline.tenant), outline.broken[label]

    @dg.multi_asset(
        name=op_name("read", key),
        specs=[dg.AssetSpec(key, description=as_text(problem), group_name="broken_files")],
        check_specs=[dg.AssetCheckSpec("can_be_read", asset=key, description="The file is valid.", blocking=True)],
    )
    def read(context: dg.AssetExecutionContext) -> Iterator[Any]:
        from karhutla_dq.orchestration.outcomes import FileBroken

        yield dg.AssetCheckResult(passed=False, description=as_text(problem))
        yield from _results(context, outline, [FileBroken(label, ConfigError(problem))])

    return read
