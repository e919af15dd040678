"""Validates a file, a connection or a frame. It needs no project and no server."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from karhutla_dq.backends.source import Dataset
from karhutla_dq.engine.lineage_names import name_of_data
from karhutla_dq.engine.openlineage import lineage_run
from karhutla_dq.engine.plan import Progress
from karhutla_dq.engine.run import run_suite
from karhutla_dq.errors import ConfigError, SuiteError
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq.readers.open import needs_scratch, open_dataset
from karhutla_dq.readers.scratch import head_start
from karhutla_dq.rules.readings import readings_for
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.results import Validation
from karhutla_dq.rules.suite import Suite
from karhutla_dq.strict import explain

if TYPE_CHECKING:
    from karhutla_dq.project.project import Project

Options = TypeVar("Options", bound=BaseModel)


def validate(
    data: Any,
    suite: Any,
    table: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    engine: str = "sql",
    *,
    read: ReadOptions | Mapping[str, Any] | None = None,
    result_format: ResultFormat | Mapping[str, Any] | str | None = None,
    project: "Project | str | None" = None,
    progress: Progress | None = None,
) -> Validation:
    """Runs a GX suite on data, which is never changed.

    Args:
        data: A path, a DuckDB connection, or a pandas, Polars or Arrow frame.
        suite: A path, a dict or a `gx.ExpectationSuite`.
        table: Which table, where `data` holds several.
        parameters: Values for the suite's `$PARAMETER`s.
        engine: "sql", or "gx" to run the suite on real GX.
        read: The options that settle how an ambiguous file is read.
        result_format: One of GX's. By default each rule's own, or else SUMMARY.
        project: The project whose `expectation_modules` hold the suite's own types. By default, the current folder.
        progress: Called with the numbers of queries done and planned.
    """
    with head_start() if needs_scratch(data) else nullcontext():
        loaded = _load(suite, parameters, project)
        detail = None if result_format is None else parse_options(ResultFormat, result_format, "result_format")
        options = parse_options(ReadOptions, read, "read") if read else ReadOptions.model_construct()
        whole = engine == "gx" or (detail is not None and detail.shows_rows)
        with lineage_run(lambda: name_of_data(data, table), loaded.name) as lineage:
            with open_for(loaded, data, table, options, whole=whole) as parts:
                runs = [run_suite(*part, engine=engine, result_format=detail, progress=progress) for part in parts]
            validation = merge_runs(loaded, runs)
            lineage.finish(validation)
    return validation


def _load(suite: Any, parameters: Mapping[str, Any] | None, project: "Project | str | None") -> Suite:
    """Loads the suite. If that fails, tries again with the custom rule types that the project declares."""
    try:
        return load_suite(suite, parameters)
    except SuiteError:
        from karhutla_dq.project.project import Project

        home = project if isinstance(project, Project) else Project(project or ".")
        if not (modules := home.settings.expectation_modules):
            raise
    return load_suite(suite, parameters, modules=modules, root=home.root)


@contextmanager
def open_for(
    suite: Suite, data: Any, table: str | None, read: ReadOptions, *, whole: bool
) -> Iterator[list[tuple[Dataset, Suite]]]:
    """Each reading of the data, with the rules that run on it. `whole` reads the columns that no rule names too.

    A file is read twice if some rules need a column parsed and others as it is written: on either reading alone,
    adding a regex would change what a bound means.
    """
    first, *others = readings = readings_for(suite.rules)
    with ExitStack() as stack:
        dataset = stack.enter_context(open_dataset(data, table, read, None if whole else suite.columns, first.written))
        if dataset.typed or not isinstance(data, str | os.PathLike) or not others:
            yield [(dataset, suite)]
            return
        parts = [replace(suite, rules=tuple(reading.rules)) for reading in readings]
        again = (
            open_dataset(data, table, read, None if whole else part.columns, reading.written, quiet=True)
            for part, reading in zip(parts[1:], others, strict=True)
        )
        yield list(zip([dataset, *map(stack.enter_context, again)], parts, strict=True))


def merge_runs(suite: Suite, runs: Sequence[Validation]) -> Validation:
    """One validation of the suite, from those of its parts on each reading of the data."""
    results = {result.rule: result for run in runs for result in run.results}
    in_order = tuple(results[rule] for rule in suite.rules)
    return replace(runs[0], suite=suite, results=in_order, seconds=sum(run.seconds for run in runs))


def parse_options(model: type[Options], given: Any, argument: str) -> Options:
    try:
        return model.model_validate(dict(given) if isinstance(given, Mapping) else given)
    except ValidationError as error:
        raise ConfigError(f"{argument}: {explain(error)}") from None
