"""config/alerts.yaml: which failures are sent to which channels."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from karhutla_dq.config_files import Duration, OneOrMore, Table
from karhutla_dq.names import TableName, did_you_mean
from karhutla_dq.project.project import Project
from karhutla_dq.rules.rule import Severity
from karhutla_dq.strict import Strict


def _variable(written: str) -> str:
    if not re.fullmatch(r"\$\{\w+\}", written):
        raise ValueError("a channel's URL is a secret: put it in an environment variable, and write ${ITS_NAME} here")
    return written


def _web_address(written: str) -> str:
    if not re.fullmatch(r"https?://[^\s@?#]{1,500}", written):
        raise ValueError("write the address of Dagster's UI, with no password, as in https://dagster.example.com")
    return written.rstrip("/")


# No colon or slash, so that a URL put in a name's place is not passed on.
ChannelName = Annotated[str, Field(pattern=r"^[\w .#-]{1,100}$")]


def dev_url_file(project: Project) -> Path:
    """Where `dev` writes the address of its Dagster."""
    return project.state / "dagster" / "url"


class AlertRule(Strict):
    """Chooses failures to send. A key that is left out matches every failure."""

    channels: Annotated[tuple[ChannelName, ...], OneOrMore, Field(min_length=1)] | None = None
    """The channels that hear. By default all do."""
    checkpoints: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] | None = None
    """Matches only the runs of these checkpoints."""
    tables: Annotated[tuple[Table, ...], OneOrMore, Field(min_length=1)] | None = None
    """Matches only these tables. A crash or a refused report matches if its run concerned one of them."""
    severity: Severity = "critical"
    """The lowest severity that is sent, so `warning` sends critical failures too."""
    repeat_after: Duration | None = None
    """Takes the place of the file's `repeat_after` for this rule."""
    approvers: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] | None = None
    """Makes the rule match no failure, but the drafts that wait for one of these roles. Without it, a rule matches all
    drafts unless it has `checkpoints` or `tables`."""

    @model_validator(mode="after")
    def _chooses_one_kind(self) -> Self:
        if self.approvers and (self.checkpoints or self.tables):
            raise ValueError("a rule with approvers chooses only drafts, so it takes no checkpoints or tables")
        return self

    def matches_draft(self, awaiting: Collection[str]) -> bool:
        if self.approvers:
            return any(role in awaiting for role in self.approvers)
        return not (self.checkpoints or self.tables)

    def matches(self, checkpoint: str | None, tables: Collection[TableName], severity: Severity) -> bool:
        """True if the rule covers this failure. One that names no tables matches any rule's tables."""
        return (
            self.approvers is None
            and severity in ("critical", self.severity)
            and (self.checkpoints is None or checkpoint in self.checkpoints)
            and (self.tables is None or not tables or any(table in tables for table in self.tables))
        )


class Alerts(Strict):
    """Who hears of failures, of recoveries and of drafts that wait for approval."""

    channels: dict[ChannelName, Annotated[str, AfterValidator(_variable)]] = Field(min_length=1, max_length=100)
    """Each channel's name, and the variable that holds its Apprise URL, as in `data-team: ${DATA_TEAM_URL}`."""
    rules: tuple[AlertRule, ...] = Field(default=(AlertRule(),), min_length=1)
    """Which channel hears of what. By default every channel hears of every critical failure and every draft."""
    repeat_after: Duration = timedelta(hours=24)
    """How soon a lasting failure is told again. With `0`, every run tells of it."""
    dagster_url: Annotated[str, AfterValidator(_web_address)] | None = None
    """The address of Dagster's UI, for the link in a message. By default it is where `dev` last served it."""

    @model_validator(mode="after")
    def _channels_exist(self) -> Self:
        for name in (name for rule in self.rules for name in rule.channels or ()):
            if name not in self.channels:
                raise ValueError(
                    f"a rule names {name!r}, which is not under channels.{did_you_mean(name, self.channels)}"
                )
        return self

    def run_link(self, project: Project, run_id: str) -> str:
        url = self.dagster_url
        with suppress(OSError):
            url = url or dev_url_file(project).read_text()
        return f"{url or 'http://127.0.0.1:3000'}/runs/{run_id}"

    def hears_of_table(self, channel: str, table: TableName) -> bool:
        """True if the channel would hear of a critical failure of the table, in some run."""
        checkpoints = {None, *(name for rule in self.rules for name in rule.checkpoints or ())}
        return any(self.interval(channel, name, [table], "critical") is not None for name in checkpoints)

    def interval(
        self,
        channel: str,
        checkpoint: str | None,
        tables: Collection[TableName],
        severity: Severity,
        awaiting: Collection[str] = (),
    ) -> timedelta | None:
        """How soon the channel hears again of such a failure, or of a draft `awaiting` these roles. None is never."""
        intervals = [
            self.repeat_after if rule.repeat_after is None else rule.repeat_after
            for rule in self.rules
            if channel in (rule.channels or self.channels)
            and (rule.matches_draft(awaiting) if awaiting else rule.matches(checkpoint, tables, severity))
        ]
        return min(intervals, default=None)
