"""What each channel has been told, and what it has yet to receive.

It is a local file, so that an alert goes out when the warehouse is what failed. Each move, from a run to its findings
and from those to alerts, is one transaction, so a process that dies neither repeats nor drops one.
"""

import fcntl
import json
import logging
import sqlite3
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

from karhutla_dq.alerts.channels import NO_TIME, Delivery
from karhutla_dq.alerts.findings import RunFindings, Scope, lapsing
from karhutla_dq.alerts.releases import release_findings
from karhutla_dq.alerts.removed import Removed
from karhutla_dq.client.client import Client
from karhutla_dq.client.connection import Connection
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.project.alerts import Alerts
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder
from karhutla_dq.protocol.alerts import Alert, Finding
from karhutla_dq.protocol.operations import RecordAlert
from karhutla_dq.protocol.release import ListUnreleased
from karhutla_dq.protocol.waivers import ListWaivers, Waiver

# Dagster gives a sensor a minute.
_SENDING_SECONDS = 20
# A run's end can be stored later than the time that it bears.
_LOOK_BACK = 600
_TABLES = """
CREATE TABLE IF NOT EXISTS clock (began REAL, looked REAL);
CREATE TABLE IF NOT EXISTS runs (run_id TEXT PRIMARY KEY, ended REAL);
CREATE TABLE IF NOT EXISTS unqueued (position INTEGER PRIMARY KEY, run);
CREATE TABLE IF NOT EXISTS told (channel, scope, subject, finding, at REAL, PRIMARY KEY (channel, scope, subject));
CREATE TABLE IF NOT EXISTS lapses (channel, waiver_id, PRIMARY KEY (channel, waiver_id));
CREATE TABLE IF NOT EXISTS queue (position INTEGER PRIMARY KEY, channel, alert, sent DEFAULT 0, recorded DEFAULT 0);
"""

Runs = Callable[["RunLog"], Iterable[RunFindings]]


def alert(project: Project, runs: Runs, connect: Callable[[], Connection]) -> list[str]:
    """Reads the runs, sends all that waits, and records it as the verifier. Says what still waits, and why."""
    try:
        config = project.config("alerts", Alerts)
    except ConfigError:
        with open_log(project) as log:
            for run in runs(log):
                log.add(run)
        raise
    if config is None:
        return []
    with open_outbox(project, config) as outbox:
        for run in runs(outbox):
            outbox.add(run)
        outbox.queue_news()
        outbox.queue_removals()
        troubles = outbox.deliver()  # First, since the warehouse may be what failed.
        queued = False
        with suppress(KarhutlaError):  # The next look asks again.
            queued = outbox.queue_lapses(connect().call(ListWaivers(lapsing=True)).waivers)
            queued |= outbox.queue_look(release_findings(connect().call(ListUnreleased())))
        if queued and not troubles:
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
def open_log(project: Project) -> Iterator["RunLog"]:
    with _database(project) as database:
        yield RunLog(project, database)


@contextmanager
def open_outbox(project: Project, config: Alerts) -> Iterator["Outbox"]:
    with _database(project) as database:
        yield Outbox(project, config, database)


@contextmanager
def _database(project: Project) -> Iterator[sqlite3.Connection]:
    """Opens the file under a lock, since the sensor and a command can run at the same time."""
    folder = private_folder(project, "alerts")
    try:
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with closing(sqlite3.connect(folder / "outbox.v1.sqlite")) as database:
                database.executescript(_TABLES)
                yield database
    except sqlite3.Error as error:
        raise ConfigError(f"The outbox in {folder} cannot be used: {error}") from None


class RunLog:
    """The runs that have been read. Their findings wait here for as long as config/alerts.yaml cannot be read."""

    def __init__(self, project: Project, database: sqlite3.Connection) -> None:
        self._project, self._database = project, database
        self._opened = time.time()
        # Runs that ended before there were alerts are history.
        began = max((project.root / "config/alerts.yaml").stat().st_mtime, self._opened - 3600)
        with database:
            database.execute(
                "INSERT INTO clock SELECT ?, 0 WHERE NOT EXISTS (SELECT * FROM clock)", [min(began, self._opened - 1)]
            )
            # A clock that ran ahead, and was put right, must not hide the runs that have ended since.
            database.execute(
                "UPDATE clock SET began = min(began, :earlier), looked = :earlier WHERE max(began, looked) > :now",
                {"now": self._opened, "earlier": self._opened - 3600},
            )
        self.since: float = database.execute("SELECT max(began, looked - ?) FROM clock", [_LOOK_BACK]).fetchone()[0]
        """Every run that ended before this has been read."""

    def has_read(self, run_id: str) -> bool:
        return bool(self._database.execute("SELECT 1 FROM runs WHERE run_id = ?", [run_id]).fetchone())

    def add(self, run: RunFindings) -> None:
        """Marks the run as read, and keeps its findings."""
        with self._database:
            self._database.execute("INSERT INTO runs VALUES (?, ?)", [run.run_id, run.ended])
            self._database.execute("INSERT INTO unqueued (run) VALUES (?)", [run.to_json()])

    def caught_up(self) -> None:
        """Notes that every finished run has been read, so that the next look starts from now."""
        with self._database:
            self._database.execute("UPDATE clock SET looked = ?", [self._opened])
            self._database.execute("DELETE FROM runs WHERE ended < ?", [self.since - 86400])


class Outbox(RunLog):
    def __init__(self, project: Project, config: Alerts, database: sqlite3.Connection) -> None:
        super().__init__(project, database)
        self._config = config

    def queue_news(self) -> None:
        """For each run that was added, queues an alert for each channel that has something new to hear."""
        oldest = "SELECT position, run FROM unqueued ORDER BY position LIMIT 1"
        while row := self._database.execute(oldest).fetchone():
            run = RunFindings.from_json(row[1])
            with self._database:
                self._database.execute("DELETE FROM unqueued WHERE position = ?", [row[0]])
                self._queue_run(run)

    def queue_look(self, look: RunFindings) -> bool:
        """Queues the news in what the warehouse says now, which no run found. True if there is any."""
        with self._database:
            return self._queue_run(look)

    def _queue_run(self, run: RunFindings) -> bool:
        queued = False
        for channel in self._config.channels:
            alert_id = uuid.uuid4().hex
            news = [each for scope in run.examined for each in self._news(channel, run, scope, alert_id)]
            self._queue(channel, run, alert_id, news)
            queued |= bool(news)
        return queued

    def queue_removals(self) -> None:
        """Ends each failure of something that has left the project, and tells those who had heard of it."""
        removed = Removed(self._project)
        with self._database:
            for channel in self._config.channels:
                ended = [
                    self._end(channel, scope, finding, "It was removed from the project.")
                    for scope, finding in self._told(channel)
                    if removed.includes(scope, finding)
                ]
                self._queue(channel, RunFindings(None, None), uuid.uuid4().hex, ended)

    def queue_lapses(self, waivers: Sequence[Waiver]) -> bool:
        """Tells of each waiver that will soon lapse, once, whoever would hear of the failure. True if any is new."""
        queued = False
        with self._database:
            for channel in self._config.channels:
                news = [
                    lapsing(each)
                    for each in waivers
                    if self._config.hears_of_table(channel, each.table)
                    and self._database.execute(
                        "INSERT OR IGNORE INTO lapses VALUES (?, ?)", [channel, each.waiver_id]
                    ).rowcount
                ]
                self._queue(channel, RunFindings(None, None), uuid.uuid4().hex, news)
                queued |= bool(news)
        return queued

    def deliver(self) -> list[str]:
        """Sends each channel its alerts in order, beside the others. Says which channels still wait, and why."""
        name = self._project.settings.tenant or self._project.root.name
        waiting, troubles = dict(self._config.channels), []
        deadline = time.monotonic() + _SENDING_SECONDS
        oldest = "SELECT min(position), channel, alert FROM queue WHERE NOT sent GROUP BY channel"
        incidents = {
            channel: {incident for _, finding in self._told(channel) for incident in finding.incidents}
            for _, channel, _ in self._database.execute(oldest).fetchall()
        }
        with ThreadPoolExecutor() as pool:
            while due := {
                at: Delivery(Alert.model_validate_json(alert), waiting[channel], name, incidents[channel], deadline)
                for at, channel, alert in self._database.execute(oldest).fetchall()
                if channel in waiting and time.monotonic() < deadline
            }:
                sent = {pool.submit(delivery.send): at for at, delivery in due.items()}
                for future in as_completed(sent):
                    delivery, trouble = due[sent[future]], future.result()
                    self._attempted(sent[future], delivery, delivered=not trouble)
                    if trouble:
                        del waiting[delivery.alert.channel]
                        troubles.append(f"An alert waits for the channel {delivery.alert.channel}: {trouble}.")
        late = [channel for _, channel, _ in self._database.execute(oldest) if channel in waiting]
        return troubles + [f"An alert waits for the channel {each}: {NO_TIME}." for each in late]

    def record(self, store: Callable[[RecordAlert], object]) -> None:
        """Calls `store` with each alert that is new or newly delivered, and then deletes the delivered ones."""
        unrecorded = "SELECT position, alert FROM queue WHERE NOT recorded ORDER BY position"
        for position, alert in self._database.execute(unrecorded).fetchall():
            store(RecordAlert.model_validate(Alert.model_validate_json(alert).on_record()))
            with self._database:
                self._database.execute("UPDATE queue SET recorded = 1 WHERE position = ?", [position])
                self._database.execute("DELETE FROM queue WHERE position = ? AND sent", [position])

    def _attempted(self, position: int, delivery: Delivery, *, delivered: bool) -> None:
        alert = delivery.alert
        update = {
            "attempts": alert.attempts + 1,
            "delivered_at": datetime.now(UTC) if delivered else None,
            "incidents_sent": (*alert.incidents_sent, *delivery.incidents_sent),
        }
        with self._database:
            self._database.execute(
                "UPDATE queue SET alert = :alert, sent = :ok, recorded = recorded AND NOT :ok WHERE position = :at",
                {"alert": alert.model_copy(update=update).model_dump_json(), "ok": delivered, "at": position},
            )

    def _news(self, channel: str, run: RunFindings, scope: Scope, alert_id: str) -> Iterator[Finding]:
        place = (channel, json.dumps(scope))
        rows = self._database.execute("SELECT subject, finding, at FROM told WHERE channel = ? AND scope = ?", place)
        told = {subject: (Finding.model_validate_json(finding), at) for subject, finding, at in rows}
        for finding in run.examined[scope]:
            earlier, at = told.pop(finding.subject, (None, 0.0))
            tables = [finding.table_name] if finding.table_name else run.tables
            interval = self._config.interval(channel, run.checkpoint, tables, finding.severity, finding.awaiting)
            new = (
                earlier is None
                or earlier.state == "waived"
                or (earlier.severity, finding.severity) == ("warning", "critical")
            )
            if finding.state == "waived":
                # It is told once, and ends the failure's incidents.
                if (earlier is None and interval is not None) or (earlier and earlier.state != "waived"):
                    self._remember(place, finding, run.ended)
                    yield finding.model_copy(update={"incidents": earlier.incidents if earlier else ()})
            elif interval is not None and (new or run.ended - at >= interval.total_seconds()):
                incidents = earlier.incidents if earlier else ()
                incidents += (alert_id,) if new or not incidents else ()
                raised = finding.model_copy(update={"incidents": incidents})
                self._remember(place, raised, run.ended)
                yield raised if new or raised.awaiting else raised.model_copy(update={"state": "still_failing"})
        # Whoever heard of a failure hears of its end, from any run.
        yield from (self._end(channel, scope, earlier) for earlier, _ in told.values())

    def _remember(self, place: tuple[str, str], finding: Finding, at: float) -> None:
        row = (*place, finding.subject, finding.model_dump_json(), at)
        self._database.execute("INSERT OR REPLACE INTO told VALUES (?, ?, ?, ?, ?)", row)

    def _told(self, channel: str) -> list[tuple[Scope, Finding]]:
        rows = self._database.execute("SELECT scope, finding FROM told WHERE channel = ?", [channel])
        return [(tuple(json.loads(scope)), Finding.model_validate_json(finding)) for scope, finding in rows]

    def _end(self, channel: str, scope: Scope, earlier: Finding, how: str = "") -> Finding:
        row = (channel, json.dumps(scope), earlier.subject)
        self._database.execute("DELETE FROM told WHERE channel = ? AND scope = ? AND subject = ?", row)
        how = "It no longer waits." if earlier.awaiting else how
        return earlier.model_copy(update={"state": "recovered", "summary": how, "observed": None})

    def _queue(self, channel: str, run: RunFindings, alert_id: str, findings: list[Finding]) -> None:
        if findings:
            alert = Alert(
                alert_id=alert_id,
                raised_at=datetime.now(UTC),
                channel=channel,
                checkpoint=run.checkpoint,
                run_id=run.run_id,
                link=self._config.run_link(self._project, run.run_id) if run.run_id else run.link,
                findings=tuple(findings),
            )
            queued = [channel, alert.model_dump_json()]
            self._database.execute("INSERT INTO queue (channel, alert) VALUES (?, ?)", queued)
