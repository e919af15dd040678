"""config/archive.yaml: where signed records and reports are kept."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from karhutla_dq.config_files import Duration, expand_variables
from karhutla_dq.project.project import Project
from karhutla_dq.strict import Strict


class ObjectLock(Strict):
    mode: Literal["compliance", "governance"]
    retain: Duration

    @model_validator(mode="after")
    def _within_what_s3_takes(self) -> Self:
        if self.retain < timedelta(minutes=1):
            raise ValueError("retain must be at least 1m")
        return self


class Bucket(Strict):
    """Credentials come from the usual AWS variables, files or role."""

    bucket: Annotated[str, StringConstraints(min_length=1)]
    prefix: str = ""
    endpoint: str | None = None
    region: str | None = None
    lock: ObjectLock | None = None


class ArchiveConfig(Strict):
    """With neither `path` nor `s3`, the archive is .karhutla/archive."""

    path: str | None = None
    s3: Bucket | None = None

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
