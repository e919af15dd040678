"""Sends an alert through Apprise, within its service's limits. A channel's URL goes nowhere else."""

import logging
import sys
import time
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from karhutla_dq.alerts.wording import Message
from karhutla_dq.config_files import expand_variables
from karhutla_dq.errors import ConfigError
from karhutla_dq.protocol.alerts import Alert, Finding

NO_TIME = "there was no time to send all"
_NOT_TAKEN = "it cannot be reached, or refused the message"

# These loggers write a request's path, where a webhook keeps its secret.
_sending = ContextVar("sending", default=False)
for _name in ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.util.retry"):
    logging.getLogger(_name).addFilter(lambda _: not _sending.get())


@dataclass
class Delivery:
    """One attempt to deliver an alert."""

    alert: Alert
    variable: str
    """The one that holds the channel's URL."""
    project: str
    open_incidents: Collection[str]
    """Those in which something still fails."""
    deadline: float
    incidents_sent: list[str] = field(default_factory=list)
    """The incidents that this attempt raised or resolved, which the next one can leave out."""

    def send(self) -> str | None:
        """Returns why the alert was not delivered, or None if it was."""
        muted = _sending.set(True)
        try:
            troubles = []
            for place, service in enumerate(self._services()):
                if service.secure_protocol == "pagerduty":
                    troubles.append(self._send_incidents(place))
                elif not self._post(service, Message(self.alert, self.alert.findings, self.project)):
                    troubles.append(_NOT_TAKEN)
            return next(filter(None, troubles), None)
        except ConfigError as error:
            return str(error)
        except Exception as error:  # A plugin's message may quote the URL.
            return f"Apprise raised {type(error).__name__}"
        finally:
            _sending.reset(muted)

    def _services(self) -> list[Any]:
        """Apprise's plugin for each URL in the variable."""
        import apprise

        asset = apprise.AppriseAsset(app_id="karhutla-dq", image_url_mask="", image_url_logo="")
        channel = apprise.Apprise(asset=asset)
        if not channel.add(expand_variables(self.variable, "it").strip()):
            raise ConfigError(f"{self.variable} does not hold an Apprise URL")
        return list(channel)

    def _send_incidents(self, place: int) -> str | None:
        for incident, action, findings in self._incident_events():
            if (event := f"{place} {incident}") not in self.alert.incidents_sent:
                if self.incidents_sent and time.monotonic() > self.deadline:
                    return NO_TIME
                service = self._services()[place]  # A used one would pause for seconds before its next request.
                service.dedup, service.action = incident, action
                if not self._post(service, Message(self.alert, findings, self.project)):
                    return _NOT_TAKEN
                self.incidents_sent.append(event)
        return None

    def _incident_events(self) -> Iterator[tuple[str, str, list[Finding]]]:
        """Triggers each failure's incident, and resolves those in which nothing fails any more."""
        failing, ended = dict[str, list[Finding]](), dict[str, list[Finding]]()
        for finding in self.alert.findings:
            if finding.state in ("recovered", "waived"):
                for incident in finding.incidents:
                    ended.setdefault(incident, []).append(finding)
            else:
                failing.setdefault((finding.incidents or [self.alert.alert_id])[-1], []).append(finding)
        yield from ((incident, "trigger", findings) for incident, findings in failing.items())
        for incident, findings in ended.items():
            if incident not in self.open_incidents and incident not in failing:
                yield incident, "resolve", findings

    def _post(self, service: Any, message: Message) -> bool:
        """Sends the full message. If that has failed before and fails again, sends the brief one in its place."""
        from apprise import Apprise, NotifyFormat, OverflowMode

        room = sys.maxsize
        if service.overflow_mode in (OverflowMode.UPSTREAM, OverflowMode.TRUNCATE):
            # Apprise cuts what is still too long once it has been escaped.
            service.overflow_mode, room = OverflowMode.TRUNCATE, service.body_maxlen or room
        wordings = [message.full(room), *([message.brief()] if self.alert.attempts else [])]
        return any(Apprise(service).notify(body, title, message.kind, NotifyFormat.TEXT) for title, body in wordings)
