"""Real GX on pandas, in the sandbox: for a project's own expectation classes, and for a second opinion on any suite."""

import importlib
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from karhutla_dq.backends.source import Dataset, query_errors
from karhutla_dq.engine.gx.sandbox import failure, run_sandboxed, supervise
from karhutla_dq.rules.check import Judgement
from karhutla_dq.rules.custom import CustomCheck
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.results import jsonable
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import Suite
from karhutla_dq.sql.nodes import Sql

if TYPE_CHECKING:
    import pyarrow as pa


def _as_pandas_reads(dataset: Dataset) -> "pa.RecordBatchReader":
    """The rows, with floats for the decimals that were read from text. To GX, the decimal 0.1 is not 0.1."""
    import pyarrow as pa

    rows = dataset.source.stream(dataset.source.spell(Sql("SELECT * FROM {}", Sql(dataset.relation))))
    from_text = not dataset.typed or dataset.loaded
    if not from_text or not any(map(pa.types.is_decimal, rows.schema.types)):
        return rows
    # Through text, since Arrow's own cast does not always give the nearest float.
    texts, floats = (
        pa.schema(field.with_type(kind) if pa.types.is_decimal(field.type) else field for field in rows.schema)
        for kind in (pa.string(), pa.float64())
    )
    return pa.RecordBatchReader.from_batches(floats, (batch.cast(texts).cast(floats) for batch in rows))


def run_on_gx(dataset: Dataset, suite: Suite, rules: Mapping[Rule, ResultFormat]) -> dict[Rule, Judgement | RuleError]:
    """Runs these rules on GX, which holds the whole table in memory."""
    rows = partial(_as_pandas_reads, dataset)
    boxed: dict[Rule, dict[str, Any]] = {}
    here: dict[Rule, dict[str, Any]] = {}
    for rule, detail in rules.items():
        module = suite.custom.modules.get(rule.type)
        task = {
            "type": rule.type,
            "kwargs": jsonable(rule.config["kwargs"], finite=False),
            "result_format": detail.model_dump(exclude_none=True, mode="json"),
            "module": [module.name, str(module.folder.resolve())] if module else None,
        }
        # A class from the caller's own script or notebook exists in no other process.
        (here if isinstance(rule.check, CustomCheck) and not module else boxed)[rule] = task
    with query_errors():
        answers = dict(zip(boxed, run_sandboxed(__name__, rows, [*boxed.values()]), strict=True)) if boxed else {}
        if here:
            with _quiet():
                judge = _load(_definition(), rows())
                for rule, task in here.items():
                    try:
                        answers[rule] = judge(task)
                    except RuleError as error:
                        answers[rule] = error
    return {rule: answer if isinstance(answer, RuleError) else Judgement(*answer) for rule, answer in answers.items()}


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences GX's log, whose tracebacks quote rows."""
    logger = logging.getLogger("great_expectations")
    level = logger.level
    try:
        logger.setLevel(logging.CRITICAL + 1)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _definition() -> Any:
    import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("karhutla").add_dataframe_asset("rows")
    return asset.add_batch_definition_whole_dataframe("all")


def _load(definition: Any, rows: "pa.RecordBatchReader") -> Callable[[Mapping[str, Any]], Judgement]:
    return partial(_judge, definition.get_batch({"dataframe": rows.read_all().to_pandas(use_threads=False)}))


def _judge(batch: Any, task: Mapping[str, Any]) -> Judgement:
    from great_expectations.expectations.registry import get_expectation_impl

    try:
        if task["module"]:
            name, folder = task["module"]
            sys.path.insert(0, folder)
            importlib.import_module(name)
        expectation = get_expectation_impl(task["type"])(**task["kwargs"])
        answer = batch.validate(expectation, result_format=task["result_format"])
    except Exception as error:  # anything can come from a user's class
        raise failure(f"GX raised {type(error).__name__}: {error}", traceback.format_exc()) from None
    # GX reports an exception either directly or under the id of the metric that raised it.
    info = answer.exception_info or {}
    for raised in (info, *(value for value in info.values() if hasattr(value, "get"))):
        if raised.get("raised_exception"):
            raise failure(f"GX raised: {raised.get('exception_message')}", str(raised.get("exception_traceback")))
    result = {
        key: value.to_dict("records") if hasattr(value, "columns") else value for key, value in answer.result.items()
    }
    return Judgement(bool(answer.success), jsonable(result, finite=False))


if __name__ == "__main__":
    supervise(partial(_load, _definition()))
