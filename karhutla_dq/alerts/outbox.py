"""What each channel has been told, and what it has yet to receive.

It is a local file, so that an alert goes out when the warehouse is what failed. One transaction marks a run as read
and queues its alerts, so a process that dies neither repeats nor drops them.
"""

import fcntl
import json
import logging
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from karhutla_dq.alerts.channels import send
from karhutla_dq.alerts.findings import RunFindings, Scope
from karhutla_dq.client.client import Client
from karhutla_dq.client.connection import Connection
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.project.alerts import Alerts
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder
from karhutla_dq.protocol.alerts import Alert, Finding
from karhutla_dq.protocol.operations import RecordAlert

# Dagster gives a sensor a minute.
_SENDING_SECONDS = 20
# A run's end can be stored later than the time that it bears.
_LOOK_BACK = 600
_TABLES = """
CREATE TABLE IF NOT EXISTS clock (began REAL, looked REAL);
CREATE TABLE IF NOT EXISTS runs (run_id TEXT PRIMARY KEY, ended REAL);
CREATE TABLE IF NOT EXISTS told (channel, scope, subject, finding, at REAL, PRIMARY KEY (channel, scope, subject));
CREATE TABLE IF NOT EXISTS queue (position INTEGER PRIMARY KEY, channel, alert, sent DEFAULT 0, recorded DEFAULT 0);
"""

Runs = Callable[["Outbox"], Iterable[RunFindings]]


def alert(project: Project, runs: Runs, connect: Callable[[], Connection]) -> list[str]:
    """Reads the runs, sends all that waits, and records it as the verifier. Says what still waits, and why."""
    if (config := project.config("alerts", Alerts)) is None:
        return []
    with open_outbox(project, config) as outbox:
        for run in runs(outbox):
            outbox.read(run)
        troubles = outbox.deliver()
        try:
            outbox.record(lambda request: connect().call(request))
        except KarhutlaError as error:
            troubles.append(f"An alert waits to be recorded in the warehouse: {error.public}")
    return troubles


def alert_from_command(project: Project, runs: Runs) -> None:
    """Sends a command's alerts. Any trouble is logged as a warning, and never changes the command's result."""
    try:
        with Client(project) as client:
            troubles = alert(project, runs, lambda: client.connection("verifier"))
    except (KarhutlaError, OSError) as error:
        troubles = [f"No alert was sent: {error}"]
    for trouble in troubles:
        logging.getLogger("karhutla_dq.alerts").warning(trouble)


@contextmanager
def open_outbox(project: Project, config: Alerts) -> Iterator["Outbox"]:
    """Opens the outbox under a lock, since the sensor and a command can run at the same time."""
    folder = private_folder(project, "alerts")
    try:
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with closing(sqlite3.connect(folder / "outbox.v1.sqlite")) as database:
                database.executescript(_TABLES)
                yield Outbox(project, config, database)
    except sqlite3.Error as error:
        raise ConfigError(f"The outbox in {folder} cannot be used: {error}") from None


class Outbox:
    def __init__(self, project: Project, config: Alerts, database: sqlite3.Connection) -> None:
        self._project, self._config, self._database = project, config, database
        self._opened = time.time()
        # Runs that ended before there were alerts are history.
        began = max((project.root / "config/alerts.yaml").stat().st_mtime, self._opened - 3600)
        with database:
            database.execute(
                "INSERT INTO clock SELECT ?, 0 WHERE NOT EXISTS (SELECT * FROM clock)", [min(began, self._opened - 1)]
            )
        self.since: float = database.execute("SELECT max(began, looked - ?) FROM clock", [_LOOK_BACK]).fetchone()[0]
        """Every run that ended before this has been read."""

    def has_read(self, run_id: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM runs WHERE run_id = ?", [run_id]).fetchone())

    def read(self, run: RunFindings) -> None:
        """Marks the run as read, and queues an alert for each channel that has something new to hear."""
        with self._database:
            self._database.execute("INSERT INTO runs VALUES (?, ?)", [run.run_id, run.ended])
            for channel in self._config.channels:
                if findings := [each for scope in run.examined for each in self._news(channel, run, scope)]:
                    alert = Alert(
                        alert_id=uuid.uuid4().hex,
                        raised_at=datetime.now(UTC),
                        channel=channel,
                        checkpoint=run.checkpoint,
                        run_id=run.run_id,
                        link=run.run_id and f"{self._config.dagster_url}/runs/{run.run_id}",
                        findings=tuple(findings),
                    )
                    queued = [channel, alert.model_dump_json()]
                    self._database.execute("INSERT INTO queue (channel, alert) VALUES (?, ?)", queued)

    def caught_up(self) -> None:
        """Notes that every finished run has been read, so that the next look starts from now."""
        with self._database:
            self._database.execute("UPDATE clock SET looked = ?", [self._opened])
            self._database.execute("DELETE FROM runs WHERE ended < ?", [self.since - 86400])

    def deliver(self) -> list[str]:
        """Sends each channel its alerts in order, beside the others. Says which channels still wait, and why."""
        name = self._project.settings.tenant or self._project.root.name
        waiting, troubles = dict(self._config.channels), []
        deadline = time.monotonic() + _SENDING_SECONDS
        oldest = "SELECT min(position), channel, alert FROM queue WHERE NOT sent GROUP BY channel"
        with ThreadPoolExecutor() as pool:
            while due := {
                position: Alert.model_validate_json(alert)
                for position, channel, alert in self._database.execute(oldest).fetchall()
                if channel in waiting and time.monotonic() < deadline
            }:
                sent = {pool.submit(send, alert, waiting[alert.channel], name): at for at, alert in due.items()}
                for future in as_completed(sent):
                    alert, trouble = due[sent[future]], future.result()
                    self._attempted(sent[future], alert, delivered=not trouble)
                    if trouble:
                        del waiting[alert.channel]
                        troubles.append(f"An alert waits for the channel {alert.channel}: {trouble}.")
        late = [channel for _, channel, _ in self._database.execute(oldest) if channel in waiting]
        return troubles + [f"An alert waits for the channel {each}: there was no time to send all." for each in late]

    def record(self, store: Callable[[RecordAlert], object]) -> None:
        """Calls `store` with each alert that is new or newly delivered, and then deletes the delivered ones."""
        unrecorded = "SELECT position, alert FROM queue WHERE NOT recorded ORDER BY position"
        for position, alert in self._database.execute(unrecorded).fetchall():
            store(RecordAlert.model_validate(Alert.model_validate_json(alert).on_record()))
            with self._database:
                self._database.execute("UPDATE queue SET recorded = 1 WHERE position = ?", [position])
                self._database.execute("DELETE FROM queue WHERE position = ? AND sent", [position])

    def _attempted(self, position: int, alert: Alert, *, delivered: bool) -> None:
        update = {"attempts": alert.attempts + 1, "delivered_at": datetime.now(UTC) if delivered else None}
        with self._database:
            self._database.execute(
                "UPDATE queue SET alert = :alert, sent = :ok, recorded = recorded AND NOT :ok WHERE position = :at",
                {"alert": alert.model_copy(update=update).model_dump_json(), "ok": delivered, "at": position},
            )

    def _news(self, channel: str, run: RunFindings, scope: Scope) -> Iterator[Finding]:
        place = (channel, json.dumps(scope))
        rows = self._database.execute("SELECT subject, finding, at FROM told WHERE channel = ? AND scope = ?", place)
        told = {subject: (Finding.model_validate_json(finding), at) for subject, finding, at in rows}
        for finding in run.examined[scope]:
            earlier, at = told.pop(finding.subject, (None, 0.0))
            tables = [finding.table_name] if finding.table_name else run.tables
            interval = self._config.interval(channel, run.checkpoint, tables, finding.severity)
            new = earlier is None or (earlier.severity, finding.severity) == ("warning", "critical")
            if interval is not None and (new or run.ended - at >= interval.total_seconds()):
                row = (*place, finding.subject, finding.model_dump_json(), run.ended)
                self._database.execute("INSERT OR REPLACE INTO told VALUES (?, ?, ?, ?, ?)", row)
                yield finding if new else finding.model_copy(update={"state": "still_failing"})
        # Whoever heard of a failure hears of its end, from any run.
        for subject, (earlier, _) in told.items():
            self._database.execute(
                "DELETE FROM told WHERE channel = ? AND scope = ? AND subject = ?", (*place, subject)
            )
            yield earlier.model_copy(update={"state": "recovered", "summary": "", "observed": None})
