"""The chain of tables behind a report: as it stands now, and as a manifest keeps it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import Field

from karhutla_dq.config_files import Table
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.protocol.gate import GateProblem
from karhutla_dq.protocol.origins import LakeVersion, Write
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.strict import Strict

LinkKind = Literal["built", "split", "copied", "rule"]
"""Why a table is behind another: it was built or split from it, ad-hoc SQL read it, or a critical rule reads it."""


class ChainLink(Reply):
    table: Table
    snapshot_id: str | None
    kind: LinkKind
    proved: bool
    """True if the warehouse itself saw this snapshot read. False if only a config file or the writer says so."""


class CitedValidation(Reply):
    validation_id: str
    suite: str
    run_by: str
    validated_at: datetime


class LiftedFailure(Reply):
    """A critical rule that failed on these same contents, and that no longer stands as it was."""

    suite: str | None
    rule: str
    validation_id: str
    since: Literal["removed", "made a warning", "changed"]

    @property
    def summary(self) -> str:
        said = f"Critical rule {self.rule} failed on these same contents, and was since {self.since}"
        return f"{said} (validation {self.validation_id})"


class DbtOrigin(Reply):
    """What dbt's manifest says of a table."""

    node: str
    kind: str
    code: str | None
    """The SQL or Python that builds it."""
    compared: bool
    """True if a critical rule compares its rows with what that SQL gives."""


class ChainTable(Reply):
    """One snapshot of one table."""

    table: Table
    snapshot_id: str | None
    """None if the table does not exist."""
    direct: bool
    """True if the report itself reads or requires it."""
    current: bool
    """False if the table has changed since this snapshot was read."""
    binding: str
    lake: LakeVersion | None = None
    dbt: DbtOrigin | None = Field(default=None, exclude_if=lambda origin: origin is None)
    load: Write | None = None
    days: tuple[Write, ...] = ()
    writes: tuple[Write, ...] = ()
    """The latest of the ad-hoc writes that it holds."""
    write_count: int = 0
    links: tuple[ChainLink, ...] = ()
    validations: tuple[CitedValidation, ...] = ()
    lifted_failures: tuple[LiftedFailure, ...] = ()
    waivers: tuple[Waiver, ...] = ()
    """Those that cover its faults."""
    problems: tuple[GateProblem, ...] = ()


def waivers_on(chain: Iterable[ChainTable]) -> list[Waiver]:
    """Each waiver that the chain relies on, once."""
    return list({each.waiver_id: each for table in chain for each in table.waivers}.values())


class Lineage(Reply):
    chain: list[ChainTable]
    problems: list[GateProblem]
    """As the gate gives them: those of the first broken links."""
    enabled: bool


class GetLineage(Strict, Action[Lineage]):
    """Gives [the chain](gate.md#the-chain) behind a report, with each table's origin and state."""

    action: ClassVar = "dq_lineage"
    needs: ClassVar = "read on the tables that the report names"

    report: str
    parameters: dict[str, Any] = Field(default={})
