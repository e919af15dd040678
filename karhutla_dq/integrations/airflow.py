"""Airflow 3 operators. Airflow parses a DAG's file again and again, so the engine is imported only when a task runs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseHook, BaseOperator, conf
from airflow.sdk.exceptions import AirflowException
from airflow.sdk.log import mask_secret

from karhutla_dq.errors import ConfigError, DataError, KarhutlaError, Refused
from karhutla_dq.names import TableName, did_you_mean, split_name
from karhutla_dq.names import quote as quote_name

if TYPE_CHECKING:
    from karhutla_dq.engine.openlineage import Destination

_UNSUPPORTED = {
    "data_context_config": "Put the suites in a folder, and give data_context_root_dir",
    "checkpoint_config": "Write config/checkpoints/NAME.yaml, and give checkpoint_name",
    "checkpoint_kwargs": "Write config/checkpoints/NAME.yaml, and give checkpoint_name",
    "query_to_validate": "Make the query a view, and give its name as data_asset_name",
    "validation_failure_callback": "Use Airflow's on_failure_callback",
    "run_name": "A validation is known by its task and its validation_id",
    "runtime_environment": "Remove it",
    "database": "Name the database in the connection",
    "conn": "Give conn_id",
}
_SCHEMES = {"postgres": "postgresql", "mysql": "mysql+pymysql", "sqlite": "sqlite"}
_FOR_HOOKS_ONLY = ("cursor", "sqlalchemy_scheme", "sqlalchemy_query", "client")
_MOST_NAMED = 20


class KarhutlaValidateOperator(BaseOperator):  # type: ignore[misc]
    """Validates a database's table, a frame, a table of the project, or a checkpoint's tables.

    It takes the parameters of `GreatExpectationsOperator`, and returns the sanitized result as a dict.
    """

    # Not the frame: Airflow stores the text of each templated field, and shows it in its UI.
    template_fields = (
        *("conn_id", "schema", "data_asset_name", "expectation_suite_name"),
        *("data_context_root_dir", "checkpoint_name", "batch"),
    )

    def __init__(
        self,
        *,
        conn_id: str | None = None,
        schema: str | None = None,
        data_asset_name: str | None = None,
        expectation_suite_name: str | None = None,
        data_context_root_dir: str | Path = ".",
        dataframe_to_validate: Any = None,
        checkpoint_name: str | None = None,
        batch: str | None = None,
        execution_engine: str | None = None,
        return_json_dict: bool = True,
        fail_task_on_validation_failure: bool = True,
        use_open_lineage: bool = True,
        **kwargs: Any,
    ) -> None:
        for name in _UNSUPPORTED.keys() & kwargs.keys():
            raise ConfigError(f"KarhutlaValidateOperator does not support {name}. {_UNSUPPORTED[name]}.")
        if execution_engine not in (None, "PandasExecutionEngine", "SqlAlchemyExecutionEngine"):
            raise ConfigError(f"KarhutlaValidateOperator does not support execution_engine={execution_engine!r}.")
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.schema = schema
        self.data_asset_name = data_asset_name
        self.expectation_suite_name = expectation_suite_name
        self.data_context_root_dir = data_context_root_dir
        self.dataframe_to_validate = dataframe_to_validate
        self.checkpoint_name = checkpoint_name
        self.batch = batch
        self.execution_engine = execution_engine
        self.return_json_dict = return_json_dict
        self.fail_task_on_validation_failure = fail_task_on_validation_failure
        self.use_open_lineage = use_open_lineage
        self._check_arguments()

    def _check_arguments(self) -> None:
        """An argument that would be ignored is refused: its author expects something else to be validated."""
        needs, takes = {
            "checkpoint_name": ((), ("batch",)),
            "dataframe_to_validate": (("expectation_suite_name",), ("data_asset_name", "schema")),
            "conn_id": (("data_asset_name", "expectation_suite_name"), ("schema",)),
            "data_asset_name": ((), ("schema", "expectation_suite_name", "batch")),
        }[mode := self._mode]
        for name in {*self.template_fields, "dataframe_to_validate"} - {mode, "data_context_root_dir", *takes}:
            if (getattr(self, name) is None) == (name in needs):
                raise ConfigError(f"With {mode}, {name} {'is needed' if name in needs else 'cannot be given'}.")

    @property
    def _mode(self) -> str:
        modes = ("checkpoint_name", "dataframe_to_validate", "conn_id", "data_asset_name")
        for mode in modes:
            if getattr(self, mode) is not None:
                return mode
        raise ConfigError(f"There is nothing to validate: give one of {', '.join(modes)}.")

    def execute(self, context: Mapping[str, Any]) -> dict[str, Any]:
        from karhutla_dq.engine.openlineage import sending_to
        from karhutla_dq.rules.results import summarize

        with _as_task_failure(), sending_to(self._lineage()):
            self._check_arguments()  # a template may have given None
            local = self._mode in ("conn_id", "dataframe_to_validate")
            validations, problems, due = ([self._validate_data()], [], ()) if local else self._validate_project()
        failed = [(each, entry) for each in validations for entry in each["results"] if not entry["success"]]
        for each, entry in failed:
            found = summarize(False, entry["result"], entry["error"])
            place = f"{each['table']} {each['batch'] or ''}".strip()
            self.log.warning("%s: %s (%s): %s", place, entry["name"], entry["severity"], found)
        blocking = (entry for _, entry in failed if entry["severity"] == "critical" and not entry.get("set_aside"))
        critical = list(dict.fromkeys(entry["name"] for entry in blocking))
        result: dict[str, Any] = {
            "success": not (failed or problems),
            "passed": not (critical or problems),
            "validations": validations,
        }
        result["reports"], refusals = self._issue(due if result["passed"] else ())
        problems += refusals
        if problems or (critical and self.fail_task_on_validation_failure):
            if self.do_xcom_push:
                context["ti"].xcom_push("return_value", result)
            raise AirflowException("\n".join(problems) or f"Critical rules failed: {', '.join(critical[:_MOST_NAMED])}")
        return result

    def _validate_data(self) -> dict[str, Any]:
        from karhutla_dq.engine.local import validate
        from karhutla_dq.protocol.sanitize import label, numbers
        from karhutla_dq.rules.result_formats import COUNTS_ONLY

        root, table = Path(self.data_context_root_dir), self.data_asset_name
        suite = _suite_file(root, str(self.expectation_suite_name))
        data = self.dataframe_to_validate
        if self.conn_id is not None:
            data, table = _url_of(self.conn_id), ".".join(map(quote_name, self._table_parts()))
        try:
            validation = validate(data, suite, table, result_format=COUNTS_ONLY, project=str(root))
        except DataError as error:
            if self.conn_id is not None:
                raise
            raise DataError(str(error).partition(": ")[0]) from None  # the rest is a library's, and may quote a row
        results = [
            label(each.rule, None, {})
            | {"severity": each.rule.severity, "success": each.success, "error": each.error and each.error.code.value}
            # No classification says which columns are sensitive, and a maximum is some row's value.
            | {"result": numbers(each.result, keep_observed=each.rule.columns == frozenset())}
            for each in validation.results
        ]
        about = {"table": self.data_asset_name, "suite": validation.suite.name, "batch": None, "rows": validation.rows}
        return about | {"results": results, "validation_id": None, "snapshot_id": None}

    def _validate_project(self) -> tuple[list[dict[str, Any]], list[str], Sequence[str]]:
        """The validations, what could not run, and the reports that are to follow."""
        from karhutla_dq.client.checkpoints import Step, run_step, split_as_loader, steps_of
        from karhutla_dq.client.client import Client
        from karhutla_dq.project.checkpoints import read_checkpoint
        from karhutla_dq.project.partitions import split_batches

        batches = () if self.batch is None else tuple(split_batches(str(self.batch)))
        validations, problems, notes = list[dict[str, Any]](), list[str](), list[str]()
        reports: Sequence[str] = ()
        with Client(self.data_context_root_dir) as client:
            if self.checkpoint_name is None:
                steps = [Step(TableName.qualify(*self._table_parts()), self.expectation_suite_name, batches)]
            else:
                checkpoint = read_checkpoint(client.project, self.checkpoint_name)
                steps, notes = steps_of(client.project, checkpoint, batches)
                reports = () if batches else checkpoint.reports
            for step in steps:
                try:
                    outcome = run_step(client, client.connection("verifier"), step, partial(split_as_loader, client))
                except KarhutlaError as error:
                    problems.append(f"{step.table}: {_shown(error)}")
                else:
                    validations += [{"table": str(step.table)} | asdict(verdict) for verdict in outcome.verdicts]
                    problems += outcome.problems
                    notes += outcome.notes
        for note in notes:
            self.log.warning("%s", note)
        return validations, problems, reports

    def _issue(self, names: Sequence[str]) -> tuple[list[dict[str, Any]], list[str]]:
        """A checkpoint's reports, and why any was refused. An `auto` one is issued once for the same snapshots."""
        from karhutla_dq.client.client import Client
        from karhutla_dq.client.reports import run_report
        from karhutla_dq.protocol.reports import IssuedReport, IssueOnce

        issued, refusals = [], []
        for name in names:
            try:
                with Client(self.data_context_root_dir) as client:
                    reporter, once = client.connection("reporter"), client.project.report(name).auto
                    report = reporter.call(IssueOnce(name=name)).report if once else run_report(reporter, name)
                    issued.append(report.model_dump(include=set(IssuedReport.model_fields)))
            except KarhutlaError as error:
                refusals.append(f"{name}: {_shown(error)}")
        return issued, refusals

    def _table_parts(self) -> tuple[str, ...]:
        parts = split_name(str(self.data_asset_name))
        return (self.schema, *parts) if self.schema and len(parts) == 1 else parts

    def _lineage(self) -> "Destination":
        """Airflow's own [openlineage] settings, which need no provider to be read."""
        from karhutla_dq.config_files import parse_yaml
        from karhutla_dq.engine.openlineage import Destination

        if not self.use_open_lineage or conf.getboolean("openlineage", "disabled", fallback=False):
            return Destination(enabled=False)
        file, transport, namespace = (
            conf.get("openlineage", key, fallback="") for key in ("config_path", "transport", "namespace")
        )
        try:
            config = dict(parse_yaml(Path(file).read_bytes(), file)) if file else {}
            config = ({"transport": json.loads(transport)} if transport else {}) | config
        except (OSError, ValueError, TypeError, ConfigError) as error:
            self.log.warning("The [openlineage] settings cannot be read (%s). Nothing is sent.", type(error).__name__)
            return Destination(enabled=False)
        return Destination(config=config, namespace=namespace, job=f"{self.dag_id}.{self.task_id}")


class KarhutlaReportOperator(BaseOperator):  # type: ignore[misc]
    """Issues a report, and returns its id, location and hashes. A closed gate or a false assert fails the task."""

    template_fields = ("report_name", "project_dir", "parameters")

    def __init__(
        self,
        *,
        report_name: str,
        project_dir: str | Path = ".",
        parameters: Mapping[str, Any] | None = None,
        user: str = "reporter",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.report_name = report_name
        self.project_dir = project_dir
        self.parameters = parameters
        self.user = user

    def execute(self, context: Mapping[str, Any]) -> dict[str, Any]:
        from karhutla_dq.client.connection import connect
        from karhutla_dq.client.reports import run_report
        from karhutla_dq.project.project import Project

        with _as_task_failure(), connect(Project(self.project_dir), self.user) as connection:
            return run_report(connection, self.report_name, self.parameters).model_dump()


@contextmanager
def _as_task_failure() -> Iterator[None]:
    try:
        yield
    except KarhutlaError as error:
        failure = AirflowException(_shown(error))
    else:
        return
    raise failure from None


def _shown(error: KarhutlaError) -> str:
    if isinstance(error, Refused) and error.may_quote_row:
        return f"{error.status}. The message may quote a row, so it is kept out of Airflow. Run the command to see it."
    return str(error)


def _suite_file(root: Path, name: str) -> Path:
    """In a GX project's expectations/, where a dot in a name stands for a folder, or in a project's suites/."""
    found = {
        ".".join(path.relative_to(root / folder).with_suffix("").parts): path
        for folder in ("suites", "expectations")
        for path in sorted((root / folder).rglob("*.json"))
    }
    if name not in found:
        raise ConfigError(
            f"{root.absolute()} has no {name}.json in expectations/ or suites/.{did_you_mean(name, found)}"
        )
    return found[name]


def _url_of(conn_id: str) -> str:
    """It holds the password, so it is never logged or kept on the operator."""
    connection = BaseHook.get_connection(conn_id)
    password = quote(connection.password or "", safe="")
    if password:
        mask_secret(password)  # Airflow knows only the unescaped form
    if connection.conn_type not in _SCHEMES:
        return _url_from_hook(connection)
    host = connection.host or ""
    if connection.conn_type == "sqlite":
        return f"sqlite:///{host or connection.schema}"
    host = f"[{host}]" if ":" in host and "[" not in host else quote(host, safe="[]:")
    login = quote(connection.login or "", safe="") + (password and f":{password}")
    place = f"{host}{f':{connection.port}' if connection.port else ''}/{quote(connection.schema or '', safe='')}"
    # Such as sslmode. The driver refuses one that it does not know, so none is dropped in silence.
    options = {key: value for key, value in connection.extra_dejson.items() if key not in _FOR_HOOKS_ONLY}
    if isinstance(options.get("ssl"), dict):  # MySQL's, which a URL spells ssl_ca, ssl_cert and so on
        options |= {f"ssl_{key}": value for key, value in options.pop("ssl").items()}
    query = options and f"?{urlencode(options, quote_via=quote)}"
    return f"{_SCHEMES[connection.conn_type]}://{login and f'{login}@'}{place}{query or ''}"


def _url_from_hook(connection: Any) -> str:
    """As a hook makes its own SQLAlchemy engine: many have only `get_uri`."""
    try:
        hook = connection.get_hook()
        try:
            return str(hook.sqlalchemy_url.render_as_string(hide_password=False))
        except NotImplementedError:
            return str(hook.get_uri())
    except (AirflowException, AttributeError, ImportError):
        cause = f"The connection {connection.conn_id} is of type {connection.conn_type}, and gives no SQLAlchemy URL"
        raise ConfigError(f"{cause}. Install that database's Airflow provider.") from None
