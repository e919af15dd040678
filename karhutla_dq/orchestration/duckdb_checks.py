"""A suite's rules as checks on an asset in a user's own DuckDB file. No warehouse takes part, so there is no gate."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

import dagster as dg

from karhutla_dq.errors import ConfigError, DataError, SuiteError
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.names import did_you_mean, fold, quote
from karhutla_dq.orchestration.asset_checks import check_result, check_spec, unread_spec
from karhutla_dq.orchestration.failures import without_row_values
from karhutla_dq.orchestration.keys import op_name
from karhutla_dq.orchestration.markdown import as_text
from karhutla_dq.project.check_names import check_names
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.rules.column_names import ColumnNames
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq.rules.rule import Rule

if TYPE_CHECKING:
    import duckdb

    from karhutla_dq.backends.source import Dataset


def build_duckdb_checks(
    asset: dg.AssetsDefinition | dg.AssetSpec | dg.AssetKey | str,
    suite: Any,
    *,
    table: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    sensitive: Collection[str] = (),
    resource_key: str = "duckdb",
) -> dg.AssetChecksDefinition:
    """One asset check for each rule of `suite`, evaluated in the database of a `DuckDBResource`.

    Args:
        asset: The asset to check.
        suite: A path, a dict or a `gx.ExpectationSuite`.
        table: Its table, if that is not where dagster-duckdb would put the asset.
        parameters: Values for the suite's parameters.
        sensitive: Columns whose minimum, mean and so on must stay out of Dagster too. Failing rows always do.
        resource_key: The key of the `DuckDBResource`.
    """
    key = dg.AssetKey.from_coercible(asset) if isinstance(asset, dg.AssetKey | str) else asset.key
    spec = asset.get_asset_spec() if isinstance(asset, dg.AssetsDefinition) else asset
    schema = spec.metadata.get("schema") if isinstance(spec, dg.AssetSpec) else None
    try:
        loaded = load_suite(suite, parameters)
    except SuiteError as error:
        return _unread(key, str(error))
    names = check_names([(rule.name,) for rule in loaded.rules])
    tagged = set(map(fold, [sensitive] if isinstance(sensitive, str) else sensitive))

    @dg.multi_asset_check(
        name=op_name("check", dg.AssetKey([*key.path, loaded.name])),
        specs=[check_spec(name, key, rule) for name, rule in zip(names, loaded.rules, strict=True)],
        can_subset=True,
        required_resource_keys={resource_key},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        from karhutla_dq.engine.run import run_suite

        with (
            without_row_values(f"Validating {key.to_user_string()}"),
            getattr(context.resources, resource_key).get_connection() as connection,
            closing(connection),
            _open_table(connection, table or _find_table(connection, key, schema)) as dataset,
        ):
            stored = ColumnNames(dataset.source.columns(dataset.relation))
            columns = set(map(fold, stored.types))
            for unknown in tagged - columns:
                raise ConfigError(
                    f"sensitive: {dataset.label} has no column {unknown!r}.{did_you_mean(unknown, columns)}"
                )
            validation = run_suite(dataset, loaded.at(), result_format=COUNTS_ONLY)
        selected = {check_key.name for check_key in context.selected_asset_check_keys}
        for name, result in zip(names, validation.results, strict=True):
            if name in selected:
                shown = _reads_no_tagged_column(result.rule, stored, tagged)
                yield check_result(name, SanitizedResult.of(result, keep_observed=shown))

    return check


def _unread(key: dg.AssetKey, problem: str) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(name=op_name("read", key), specs=[unread_spec("can_be_read", key, problem)])
    def read() -> Iterator[dg.AssetCheckResult]:
        yield dg.AssetCheckResult(passed=False, description=as_text(problem))

    return read


def _find_table(connection: "duckdb.DuckDBPyConnection", key: dg.AssetKey, schema: str | None) -> str:
    """Finds the asset's table as dagster-duckdb does: by the schema in its metadata, or else by its key's prefix."""
    schemas = {fold(name) for (name,) in connection.execute("SELECT schema_name FROM duckdb_schemas()").fetchall()}
    if not schema and len(key.path) > 1 and fold(key.path[-2]) in schemas:
        schema = key.path[-2]
    if schema:
        return f"{quote(schema)}.{quote(key.path[-1])}"
    holders = "SELECT table_schema FROM information_schema.tables WHERE lower(table_name) = lower(?) ORDER BY 1"
    found = [name for (name,) in connection.execute(holders, [key.path[-1]]).fetchall()]
    if len(found) > 1:
        raise ConfigError(f"The schemas {' and '.join(found)} each have a table {key.path[-1]}. Choose with table=")
    return quote(key.path[-1])


@contextmanager
def _open_table(connection: "duckdb.DuckDBPyConnection", table: str) -> Iterator["Dataset"]:
    from karhutla_dq.readers.open import open_dataset

    with ExitStack() as stack:
        try:
            dataset = stack.enter_context(open_dataset(connection, table))
        except DataError as error:  # No row has been read, so the message can be shown.
            raise ConfigError(str(error)) from None
        yield dataset


def _reads_no_tagged_column(rule: Rule, columns: ColumnNames, tagged: Collection[str]) -> bool:
    """True only if that is certain. A rule whose columns are unknown, such as custom SQL, may read any."""
    if rule.columns is None:
        return not tagged
    return all(columns.find(column) and column not in tagged for column in rule.columns_in(columns))
