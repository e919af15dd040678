"""config/checkpoints/<name>.yaml, and the names by which Dagster knows a checkpoint and its runs."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from karhutla_dq.config_files import Table, line_of, read_config, visible_entries
from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.cron import Schedule
from karhutla_dq.project.partitions import split_batches
from karhutla_dq.project.project import Project
from karhutla_dq.project.reports import ReportName
from karhutla_dq.strict import Strict

FOLDER = "config/checkpoints"

CHECKPOINT_TAG = "karhutla/checkpoint"
"""On each run of a checkpoint's job: the checkpoint's name."""
BATCHES_TAG = "karhutla/batches"
"""Set it on a run to validate these batches, with commas between them, in place of the file's."""
FORCE_TAG = "karhutla/force"
"""With the value `true`, a run loads its tables even if nothing has changed."""
TENANT_TAG = "karhutla/tenant"

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}"
_ENDINGS = (".yaml", ".yml", ".yaml.txt", ".json")


def _batches(written: Any) -> str:
    """Checks a `batch` value and returns it as text with commas. YAML may have read it as a list or a date."""
    try:
        return ",".join(split_batches(",".join(map(str, written)) if isinstance(written, list) else str(written)))
    except ConfigError as error:
        raise ValueError(str(error)) from None


class CheckpointValidation(Strict):
    """A table is validated as it stands, since a checkpoint loads no file."""

    table: Table
    """The table to validate."""
    suite: str | None = None
    """The name of one of the table's suites. By default all of them run."""
    batch: Annotated[str, BeforeValidator(_batches)] | None = None
    """The rows to validate: a day, a month, `FROM..TO`, `latest`, a name from the table's `batches`, or a list of
    these. By default it is the whole table, and only that counts for the gate."""


class Checkpoint(Strict):
    """One file for each checkpoint: validations that pass or fail together, and the reports that follow them."""

    description: str | None = None
    """What the checkpoint is for. Dagster and the console show it."""
    validations: tuple[CheckpointValidation, ...] = Field(min_length=1, max_length=1000)
    """What to validate, in order. One that fails does not stop the others."""
    schedule: Schedule | None = None
    """When Dagster runs it. By default it runs only when asked."""
    reports: tuple[ReportName, ...] = ()
    """The reports to issue if everything could run and no critical rule failed. The gate still decides."""

    @model_validator(mode="after")
    def _each_report_once(self) -> Self:
        if len(set(self.reports)) < len(self.reports):
            raise ValueError("reports names a report twice")
        return self


@dataclass(frozen=True)
class CheckpointFile:
    name: str
    label: str
    """Its path in the project."""
    checkpoint: Checkpoint | None = None
    problem: str | None = None
    line: int | None = None
    """The line that the problem is on, if that is known."""

    @property
    def tables(self) -> list[TableName]:
        return list(dict.fromkeys(each.table for each in self.checkpoint.validations)) if self.checkpoint else []

    @property
    def has_job(self) -> bool:
        """False for a misnamed file."""
        return bool(re.fullmatch(_NAME, self.name))


def checkpoint_path(project: Project, name: str) -> Path:
    if not re.fullmatch(_NAME, name):
        raise ConfigError(f"{name[:120]!r} cannot be a checkpoint's name: use up to 100 letters, digits, - and _")
    return project.root / FOLDER / f"{name}.yaml"


def read_checkpoints(project: Project) -> dict[str, CheckpointFile]:
    """Every checkpoint file, by name. One that cannot be read has a `problem`, and the others still load."""
    meant = [entry for entry in visible_entries(project.root, FOLDER) if entry.name.lower().endswith(_ENDINGS)]
    files = [_read(Path(entry)) for entry in meant]
    return {file.name: file for file in files if file.checkpoint or file.problem}


def read_checkpoint(project: Project, name: str) -> Checkpoint:
    checkpoint = read_config(checkpoint_path(project, name), Checkpoint, f"{FOLDER}/{name}.yaml")
    if checkpoint is None:
        names = read_checkpoints(project)
        hint = did_you_mean(name, names) or (f" It has: {', '.join(names)}." if names else "")
        raise ConfigError(f"{FOLDER}/ has no {name}.yaml.{hint}")
    return checkpoint


def _read(path: Path) -> CheckpointFile:
    name, label = path.name.removesuffix(".yaml"), f"{FOLDER}/{path.name}"
    try:
        if not re.fullmatch(_NAME, name):
            raise ConfigError(f"{label}: name it with up to 100 letters, digits, - and _, and then .yaml")
        return CheckpointFile(name, label, read_config(path, Checkpoint, label))
    except ConfigError as error:
        return CheckpointFile(name, label, problem=str(error), line=line_of(error))


def tenant_name(project: Project, name: str) -> str:
    """A job's, schedule's or sensor's name, which no other tenant has."""
    tenant = project.settings.tenant
    return f"{tenant}__{name}" if tenant else name


def job_name(project: Project, checkpoint: str) -> str:
    """The checkpoint's job in Dagster, which takes no hyphen: `flights-daily` is `checkpoint_flights__daily`."""
    # The escapes keep any two checkpoints from getting the same job name.
    spelt = re.sub(r"(?<=[_-])_|_(?=[_-])", "X5F", checkpoint.replace("X", "X58")).replace("-", "__")
    return tenant_name(project, f"checkpoint_{spelt}")
