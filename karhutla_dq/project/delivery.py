"""A report's `deliver` targets in config/reports.yaml."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from karhutla_dq.strict import Strict


def _folder(written: str) -> str:
    if not written.strip() or ("://" in written and not re.fullmatch(r"s3://[^/@?:]+(/[^?]*)?", written)):
        raise ValueError("write a folder's path, or s3://BUCKET/PREFIX with no credentials in it")
    return written


def _url(written: str) -> str:
    if not re.fullmatch(r"\$\{\w+\}", written):
        raise ValueError("the URL is a secret: put it in an environment variable, and write ${ITS_NAME} here")
    return written


class Target(Strict):
    """One place that a released report is sent to. Give `folder` or `url`."""

    folder: Annotated[str, AfterValidator(_folder)] | None = None
    """A folder, relative to the project, or `s3://BUCKET/PREFIX`. It may hold `${VARIABLE}`."""
    url: Annotated[str, AfterValidator(_url)] | None = None
    """A variable, such as `${MAIL_URL}`, that holds the Apprise URL of a service that takes attachments."""

    @property
    def label(self) -> str:
        """Its name in manifests, records and messages. Variables stay as written, so it holds no secret."""
        return f"folder {self.folder}" if self.folder else f"url {self.url}"

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.folder is None) == (self.url is None):
            raise ValueError("write {folder: PATH} or {url: ...}, one for each target")
        return self
