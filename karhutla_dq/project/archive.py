"""config/archive.yaml: where signed records and reports are kept."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from karhutla_dq.config_files import Duration, expand_variables
from karhutla_dq.project.project import Project
from karhutla_dq.strict import Strict


class ObjectLock(Strict):
    """The bucket must have object lock turned on."""

    mode: Literal["compliance", "governance"]
    """Nobody can lift a `compliance` lock. An AWS user with the right to do so can lift a `governance` one."""
    retain: Duration
    """How long each object is locked, from `1m` up."""

    @model_validator(mode="after")
    def _within_what_s3_takes(self) -> Self:
        if self.retain < timedelta(minutes=1):
            raise ValueError("retain must be at least 1m")
        return self


class Bucket(Strict):
    """Credentials come from the usual AWS variables, files or role. Each text may hold `${VARIABLE}`."""

    bucket: Annotated[str, StringConstraints(min_length=1)]
    """The bucket's name."""
    prefix: str = ""
    """The folder in the bucket. Each warehouse needs its own."""
    endpoint: str | None = None
    """The address of a store other than AWS."""
    region: str | None = None
    """The bucket's region, such as `ap-southeast-3`."""
    lock: ObjectLock | None = None
    """Has S3 protect each object from deletion for a time."""


class ArchiveConfig(Strict):
    """Where signed records and reports are kept: by default, `.karhutla/archive`. It is read when the warehouse
    starts."""

    path: str | None = None
    """A folder for this warehouse alone. The path is relative to the project, and may hold `${VARIABLE}`."""
    s3: Bucket | None = None
    """An S3 bucket, in place of `path`. It needs `pip install 'karhutla-dq[s3]'`."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.path is not None and self.s3 is not None:
            raise ValueError("the archive is at a path or on s3, not both")
        return self

    def folder(self, project: Project) -> Path:
        """Where the archive is, unless it is on S3."""
        if self.path is None:
            return project.state / "archive"
        return project.root / Path(expand_variables(self.path, "config/archive.yaml")).expanduser()


def local_folder(project: Project, location: str) -> Path | None:
    """The folder of the report at this `location` in the archive, or None if it is not on this machine."""
    config = project.config("archive", ArchiveConfig) or ArchiveConfig()
    return folder if config.s3 is None and (folder := config.folder(project) / location).is_dir() else None
