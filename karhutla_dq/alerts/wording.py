"""The words of an alert. Names stay text in every channel."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from karhutla_dq.protocol.alerts import Alert, Finding

MAX_LINES = 20
_HEADINGS = {
    "failed": "Failed",
    "still_failing": "Still failing",
    "waived": "Waived",
    "lapsing": "Lapsing",
    "waiting": "Waiting",
    "recovered": "Recovered",
}
# Apprise escapes for Markdown and HTML. Chat services find mentions and links in plain text too.
_DISARMED = {"<": "‹", ">": "›", "@": "＠", "](": "] (", "://": ":\u2060//"}


@dataclass(frozen=True)
class Message:
    alert: Alert
    findings: Sequence[Finding]
    """Those of the alert's findings that it tells of."""
    project: str

    @property
    def kind(self) -> str:
        """Apprise's type of notification."""
        unmended = [finding for finding in self.findings if finding.state != "recovered"]
        blocks = any(each.severity == "critical" and each.state in ("failed", "still_failing") for each in unmended)
        return "failure" if blocks else "warning" if unmended else "success"

    def full(self, room: int) -> tuple[str, str]:
        """The title and the body. It lists as many findings as fit in `room` characters, and counts the rest."""
        title = _text(", ".join(filter(None, [self.project, self.alert.checkpoint]))) + f": {self._counts}"
        bodies = [self._body(lines) for lines in range(MAX_LINES, 0, -1)]
        return title, next((body for body in bodies if len(title) + len(body) + 2 <= room), bodies[-1])

    def brief(self) -> tuple[str, str]:
        """A title and a body with no name or link in them, for a channel that refuses the full message."""
        body = f"This channel refused the full message. It is in the console, and is alert {self.alert.alert_id}."
        return f"karhutla-dq: {self._counts}", body

    @property
    def _counts(self) -> str:
        counts = Counter[str](finding.state for finding in self.findings)
        return ", ".join(f"{counts[state]:,} {words.lower()}" for state, words in _HEADINGS.items() if counts[state])

    def _body(self, lines: int) -> str:
        # The link comes first, since even one line may be cut short.
        parts = [self.alert.link or "From no run of Dagster."]
        for state, heading in _HEADINGS.items():
            findings = sorted((each for each in self.findings if each.state == state), key=lambda each: each.severity)
            more = [f"and {len(findings) - lines:,} more"] if len(findings) > lines else []
            if findings:
                parts.append("\n".join([f"{heading}:", *map(_line, findings[:lines]), *more]))
        return "\n\n".join(parts)


def _line(finding: Finding) -> str:
    names = ", ".join(_text(str(name)) for name in (finding.table_name, finding.batch, finding.subject) if name)
    if finding.state in ("recovered", "waiting"):
        return f"• {names}: {_text(finding.summary)}" if finding.summary else f"• {names}"
    return f"• {names} ({finding.severity}): {_text(finding.observed or finding.summary)}"


def _text(written: str) -> str:
    """One line that no channel takes for markup, a mention or a mail header."""
    line = "".join(char if char.isprintable() else " " for char in written[:400]) + "…" * (len(written) > 400)
    return re.sub("|".join(map(re.escape, _DISARMED)), lambda match: _DISARMED[match[0]], line)
