"""Airflow 3 operators. Airflow parses a DAG's file again and again, so the engine is imported only when a task runs."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseHook, BaseOperator, conf
from airflow.sdk.exceptions import AirflowException
from airflow.sdk.log import mask_secret

from karhutla_dq.errors import ConfigError, public_message
from karhutla_dq.names import TableName, did_you_mean, split_name
from karhutla_dq.names import quote as quote_name

if TYPE_CHECKING:
    from karhutla_dq.client.checkpoints import CheckpointOutcome, SuiteVerdict
    from karhutla_dq.client.client import Client
    from karhutla_dq.engine.openlineage import Destination, SchedulerRun
    from karhutla_dq.protocol.reports import IssuedReport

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

    Args:
        data_asset_name: `table` or `schema.table`. A project's table may have all three parts. For a frame, any label.
        expectation_suite_name: For a project's table, the `name` of one of its suites. For a database or a frame, a
            file in expectations/ or suites/, without `.json`. A dot may stand for a folder.
        checkpoint_name: A file in config/checkpoints/. GX's own checkpoint files are not read.
        batch: The slices to validate, as in `checkpoint run --batch`.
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
        """Refuses an argument that is missing, or that this kind of validation would ignore."""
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

        with _as_task_failure(), sending_to(self._lineage(context["ti"])):
            self._check_arguments()  # a template may have given None
            found = _TaskResult()
            if self._mode in ("conn_id", "dataframe_to_validate"):
                found.verdicts.append((self.data_asset_name, self._validate_data()))
            else:
                self._validate_project(found, context["ti"])
        for warning in found.warnings():
            self.log.warning("%s", warning)
        result = found.to_json_dict()
        if found.errors or found.refusals or (found.blocking and self.fail_task_on_validation_failure):
            if self.do_xcom_push:
                context["ti"].xcom_push("return_value", result)
            critical = f"Critical rules failed: {', '.join(found.blocking[:_MOST_NAMED])}"
            raise AirflowException("\n".join(found.errors + found.refusals) or critical)
        return result

    def _validate_data(self) -> "SuiteVerdict":
        """Validates a frame or a database's table. Nothing is published."""
        from karhutla_dq.client.checkpoints import SuiteVerdict
        from karhutla_dq.engine.local import validate
        from karhutla_dq.protocol.results import SanitizedResult
        from karhutla_dq.rules.result_formats import COUNTS_ONLY

        root, table = Path(self.data_context_root_dir), self.data_asset_name
        suite = _suite_file(root, str(self.expectation_suite_name))
        data = self.dataframe_to_validate
        if self.conn_id is not None:
            data, table = _url_of(self.conn_id), ".".join(map(quote_name, self._table_parts()))
        validation = validate(data, suite, table, result_format=COUNTS_ONLY, project=str(root))
        # No classification says which columns are sensitive, and a maximum is some row's value.
        results = [SanitizedResult.of(r, keep_observed=r.rule.columns == frozenset()) for r in validation.results]
        return SuiteVerdict(validation.suite.name, None, validation.rows, len(results), tuple(results), "", "")

    def _validate_project(self, found: "_TaskResult", task: Any) -> None:
        """Runs a checkpoint, or one step on a table of the project, and adds each outcome to `found`."""
        from karhutla_dq.client.checkpoints import run_steps
        from karhutla_dq.client.client import Client
        from karhutla_dq.client.steps import Step
        from karhutla_dq.project.partitions import split_batches

        batches = () if self.batch is None else tuple(split_batches(str(self.batch)))
        with Client(self.data_context_root_dir) as client:
            if self.checkpoint_name is None:
                step = Step(TableName.qualify(*self._table_parts()), self.expectation_suite_name, batches)
                found.add(run_steps(client, [step]))
            else:
                found.add(_run_and_alert(client, self.checkpoint_name, batches, task.log_url))

    def _table_parts(self) -> tuple[str, ...]:
        parts = split_name(str(self.data_asset_name))
        return (self.schema, *parts) if self.schema and len(parts) == 1 else parts

    def _lineage(self, task: Any) -> "Destination":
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
        parent, root = _scheduler_runs(task)
        return Destination(
            config=config, namespace=namespace, job=f"{self.dag_id}.{self.task_id}", parent=parent, root=root
        )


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


@dataclass
class _TaskResult:
    """What a validating task found, in a form that Airflow may store: nothing here quotes a row."""

    verdicts: "list[tuple[str | None, SuiteVerdict]]" = field(default_factory=list)
    """Each with its table's name."""
    reports: "list[IssuedReport]" = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Why a validation could not run."""
    refusals: list[str] = field(default_factory=list)
    """Why a report was not issued."""

    def add(self, outcomes: "Iterable[CheckpointOutcome]") -> None:
        from karhutla_dq.client.checkpoints import Note, ReportFailed, ReportIssued, StepOutcome

        for outcome in outcomes:
            match outcome:
                case Note(text):
                    self.notes.append(text)
                case StepOutcome(step, verdicts, errors):
                    self.verdicts += [(str(step.table), verdict) for verdict in verdicts]
                    self.errors += [f"{step.table}: {public_message(error)}" for error in errors]
                case ReportIssued(_, report):
                    self.reports.append(report)
                case ReportFailed(name, error):
                    self.refusals.append(f"{name}: {public_message(error)}")

    @property
    def blocking(self) -> list[str]:
        """The names of the rules whose failure fails the task."""
        return list(dict.fromkeys(result.name for _, verdict in self.verdicts for result in verdict.blocking))

    def warnings(self) -> Iterator[str]:
        yield from self.notes
        for table, verdict in self.verdicts:
            place = f"{table} {verdict.batch or ''}".strip()
            yield from (f"{place}: {each.name} ({each.severity}): {each.summary}" for each in verdict.failed)

    def to_json_dict(self) -> dict[str, Any]:
        return {
            "success": not (self.errors or any(verdict.failed for _, verdict in self.verdicts)),
            "passed": not (self.errors or self.blocking),
            "validations": [{"table": table, **verdict.to_json_dict()} for table, verdict in self.verdicts],
            "reports": [report.model_dump() for report in self.reports],
        }


def _run_and_alert(client: "Client", name: str, batches: Sequence[str], link: str) -> "list[CheckpointOutcome]":
    """Runs a checkpoint, and sends the project's alerts however it ends."""
    from karhutla_dq.alerts.findings import Examined, RunFindings
    from karhutla_dq.alerts.outbox import alert_from_command
    from karhutla_dq.client.checkpoints import run_checkpoint
    from karhutla_dq.project.checkpoints import checkpoint_path, read_checkpoint

    project, problem = client.project, ""
    outcomes: list[CheckpointOutcome] = []

    def findings(_: object) -> Iterator[RunFindings]:
        run = RunFindings.of_checkpoint(project, name, outcomes)
        run.link = link
        if checkpoint_path(project, name).exists():
            run.add(Examined.step(f"checkpoint {name}", None, problem))
        yield run

    try:
        outcomes.extend(run_checkpoint(client, read_checkpoint(project, name), batches))
    except BaseException as error:  # Airflow's time-out is no Exception.
        problem = public_message(error) if isinstance(error, Exception) else "The task was stopped."
        raise
    finally:
        alert_from_command(project, findings)
    return outcomes


def _scheduler_runs(task: Any) -> "tuple[SchedulerRun | None, SchedulerRun | None]":
    """The runs of the task and of its DAG, as Airflow's OpenLineage provider reports them, if it is installed."""
    from karhutla_dq.engine.openlineage import SchedulerRun

    try:
        from airflow.providers.openlineage.plugins import macros
    except ImportError:
        return None, None
    parent = SchedulerRun(macros.lineage_job_namespace(), macros.lineage_job_name(task), macros.lineage_run_id(task))
    root = (macros.lineage_root_job_namespace, macros.lineage_root_job_name, macros.lineage_root_run_id)
    return parent, SchedulerRun(*(part(task) for part in root))


@contextmanager
def _as_task_failure() -> Iterator[None]:
    """Airflow stores an exception and its causes, so this replaces each with one that has only the public message."""
    try:
        yield
    except AirflowException:
        raise
    except Exception as error:
        failure = AirflowException(public_message(error))
    else:
        return
    raise failure from None


def _suite_file(root: Path, name: str) -> Path:
    """Finds a suite in expectations/ or suites/. As in GX, a dot in its name stands for a folder."""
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
    """The connection's database URL. It holds the password, so it is never logged or kept on the operator."""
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
    """The URL that the connection's hook would give SQLAlchemy. Many hooks have only `get_uri`."""
    try:
        hook = connection.get_hook()
        try:
            return str(hook.sqlalchemy_url.render_as_string(hide_password=False))
        except NotImplementedError:
            return str(hook.get_uri())
    except (AirflowException, AttributeError, ImportError):
        cause = f"The connection {connection.conn_id} is of type {connection.conn_type}, and gives no SQLAlchemy URL"
        raise ConfigError(f"{cause}. Install that database's Airflow provider.") from None
