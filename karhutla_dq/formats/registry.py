"""The list of suite formats."""

from collections.abc import Container
from typing import Any

from karhutla_dq.errors import SuiteError
from karhutla_dq.formats.controls.format import ControlsFormat
from karhutla_dq.formats.dbt.format import DbtFormat
from karhutla_dq.formats.declared.format import DeclaredFormat
from karhutla_dq.formats.format import SuiteFormat
from karhutla_dq.formats.gx.format import GxFormat
from karhutla_dq.formats.gx.rule import limit_nesting
from karhutla_dq.formats.koality.format import KoalityFormat
from karhutla_dq.rules.rule import Rule
from karhutla_dq.strict import explain

# A table's suites are listed in this order.
FORMATS: tuple[type[SuiteFormat], ...] = (
    GxFormat,
    KoalityFormat,
    DbtFormat,
    DeclaredFormat,
    ControlsFormat,
)


def format_of(content: bytes) -> type[SuiteFormat]:
    """The format of a file, from its content alone. GX says what is wrong with one that no format recognizes."""
    return next((each for each in FORMATS if each.recognizes(content)), GxFormat)


def read_rule(config: Any, *, custom: Container[str] = frozenset()) -> Rule:
    """Reads one `expectation_config` of a published result. `custom` names the project's own GX types."""
    try:
        limit_nesting(config)
        rule_type = str(config.get("type")) if isinstance(config, dict) else ""
        # GX also takes its older names and a project's own types, and says what is wrong with any other.
        return next((each for each in FORMATS if each.owns(rule_type)), GxFormat).read_rule(config, custom)
    except ValueError as error:
        raise SuiteError(explain(error)) from None
