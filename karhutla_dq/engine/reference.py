"""Real GX on pandas: for a project's own expectation classes, and for a second opinion on any suite."""

import importlib
import logging
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from karhutla_dq.rules.check import Outcome
from karhutla_dq.rules.custom import Module
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.formats import ResultFormat
from karhutla_dq.rules.results import jsonable
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite
from karhutla_dq.sources.source import Dataset, query_errors


def run_on_gx(dataset: Dataset, suite: Suite, rules: Mapping[Rule, ResultFormat]) -> dict[Rule, Outcome | RuleError]:
    """Holds the whole table in memory."""
    with query_errors():
        frame = dataset.source.stream(f"SELECT * FROM {dataset.relation}").read_all().to_pandas()
    # GX logs its tracebacks, which quote rows.
    logger = logging.getLogger("great_expectations")
    level = logger.level
    try:
        logger.setLevel(logging.CRITICAL + 1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            batch = _batch(frame)
            return {
                rule: _run(batch, rule, detail, suite.custom.modules.get(rule.type)) for rule, detail in rules.items()
            }
    finally:
        logger.setLevel(level)


def _batch(frame: Any) -> Any:
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("karhutla").add_dataframe_asset("rows")
    return asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})


def _run(batch: Any, rule: Rule, detail: ResultFormat, module: Module | None) -> Outcome | RuleError:
    from great_expectations.expectations.registry import get_expectation_impl

    try:
        if module:
            _import(module)
        expectation = get_expectation_impl(rule.type)(**rule.config["kwargs"])
        answer = batch.validate(expectation, result_format=detail.model_dump(exclude_none=True, mode="json"))
    except Exception as error:  # anything can come from a user's class
        return RuleError(ErrorCode.ENGINE_FAILED, f"GX raised {type(error).__name__}: {error}"[:500])
    # GX reports an exception either directly or under the id of the metric that raised it.
    info = answer.exception_info or {}
    for raised in (info, *(value for value in info.values() if hasattr(value, "get"))):
        if raised.get("raised_exception"):
            return RuleError(ErrorCode.ENGINE_FAILED, f"GX raised: {raised.get('exception_message')}"[:500])
    result = {
        key: value.to_dict("records") if hasattr(value, "columns") else value for key, value in answer.result.items()
    }
    return Outcome(bool(answer.success), jsonable(result, finite=False))


_imported: dict[str, Module] = {}


def _import(module: Module) -> None:
    """Imports it again after an edit, so that a long-lived runner never judges with old code."""
    if _imported.get(module.name) == module:
        return
    sys.path.insert(0, str(module.folder))
    try:
        importlib.invalidate_caches()
        sys.modules.pop(module.name, None)
        importlib.import_module(module.name)
    finally:
        sys.path.remove(str(module.folder))
    _imported[module.name] = module
