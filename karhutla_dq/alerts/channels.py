"""Words an alert, and sends it through Apprise. A channel's URL goes nowhere else."""

import logging
import re
from collections import Counter
from contextvars import ContextVar

from karhutla_dq.config_files import expand_variables
from karhutla_dq.errors import ConfigError
from karhutla_dq.protocol.alerts import Alert, Finding

MAX_LINES = 20
_HEADINGS = {"failed": "Failed", "still_failing": "Still failing", "recovered": "Recovered"}
# Apprise escapes for Markdown and HTML. Chat services find mentions and links in plain text too.
_DISARMED = {"<": "‹", ">": "›", "@": "＠", "](": "] (", "://": ":\u2060//"}

# These loggers write a request's path, where a webhook keeps its secret.
_sending = ContextVar("sending", default=False)
for _name in ("apprise", "urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.util.retry"):
    logging.getLogger(_name).addFilter(lambda _: not _sending.get())


def send(alert: Alert, variable: str, project: str) -> str | None:
    """Sends an alert to the URL in `variable`. Returns why it was not delivered, or None if it was."""
    import apprise

    failing = {finding.severity for finding in alert.findings if finding.state != "recovered"}
    kind = "failure" if "critical" in failing else "warning" if failing else "success"
    muted = _sending.set(True)
    try:
        channel = apprise.Apprise(
            asset=apprise.AppriseAsset(app_id="karhutla-dq", image_url_mask="", image_url_logo="")
        )
        if not channel.add(expand_variables(variable, "it").strip()):
            return f"{variable} does not hold an Apprise URL"
        sent = channel.notify(_body(alert), _title(alert, project), kind, apprise.NotifyFormat.TEXT)
        return None if sent else "it cannot be reached, or refused the message"
    except ConfigError as error:
        return str(error)
    except Exception as error:  # A plugin's message may quote the URL.
        return f"Apprise raised {type(error).__name__}"
    finally:
        _sending.reset(muted)


def _title(alert: Alert, project: str) -> str:
    counts = Counter[str](finding.state for finding in alert.findings)
    told = ", ".join(f"{counts[state]:,} {heading.lower()}" for state, heading in _HEADINGS.items() if counts[state])
    return _text(f"{project}{f', {alert.checkpoint}' if alert.checkpoint else ''}: {told}")


def _body(alert: Alert) -> str:
    # The link comes first, since some services cut a long message short.
    parts = [alert.link or "From `checkpoint run --batch`."]
    for state, heading in _HEADINGS.items():
        findings = sorted((each for each in alert.findings if each.state == state), key=lambda each: each.severity)
        more = [f"and {len(findings) - MAX_LINES:,} more"] if len(findings) > MAX_LINES else []
        if findings:
            parts.append("\n".join([f"{heading}:", *map(_line, findings[:MAX_LINES]), *more]))
    return "\n\n".join(parts)


def _line(finding: Finding) -> str:
    names = ", ".join(_text(str(name)) for name in (finding.table_name, finding.batch, finding.subject) if name)
    if finding.state == "recovered":
        return f"• {names}"
    return f"• {names} ({finding.severity}): {_text(finding.observed or finding.summary)}"


def _text(written: str) -> str:
    """One line that no channel takes for markup, a mention or a mail header."""
    line = "".join(char if char.isprintable() else " " for char in written[:400]) + "…" * (len(written) > 400)
    return re.sub("|".join(map(re.escape, _DISARMED)), lambda match: _DISARMED[match[0]], line)
