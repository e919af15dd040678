"""Publishing a validation: what a runner sends, and the receipt that it gets."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from karhutla_dq.config_files import Table
from karhutla_dq.project.partitions import MAX_SLICES
from karhutla_dq.project.policy import RUNNER
from karhutla_dq.protocol.actions import Action, Count, Reply, read_request
from karhutla_dq.protocol.results import SanitizedResult, is_number
from karhutla_dq.rules.failure import ErrorCode
from karhutla_dq.rules.rule import Severity
from karhutla_dq.rules.suite import MAX_RULES
from karhutla_dq.strict import Strict


class _FromGX(BaseModel):
    """GX adds fields from one version to the next."""

    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True)


class PublishedRule(_FromGX):
    success: StrictBool | None
    expectation_config: dict[str, Any]
    result: dict[str, Any] | None = None
    exception_info: dict[str, Any] | None = None

    @property
    def error(self) -> ErrorCode | None:
        """GX reports an exception directly, or once for each metric that raised one."""
        info = self.exception_info or {}
        reports = [info, *(each for each in info.values() if isinstance(each, dict))]
        if self.success is not None and not any(each.get("raised_exception") for each in reports):
            return None
        return next((code for code in ErrorCode if code == info.get("code")), ErrorCode.ENGINE_FAILED)

    @property
    def severity(self) -> Severity:
        """By its own account, which counts only if it is no rule that we know."""
        meta = self.expectation_config.get("meta")
        in_meta = meta.get("severity") if isinstance(meta, dict) else None
        warns = in_meta == "warning" or self.expectation_config.get("severity") in ("warning", "info")
        return "warning" if warns else "critical"


class PublishedResult(_FromGX):
    results: list[PublishedRule] = Field(min_length=1, max_length=MAX_RULES)
    suite_name: str | None = None
    success: StrictBool | None = None
    statistics: dict[str, Any] | None = None

    def hides_a_failure(self) -> bool:
        """Its own totals tell of a failed rule that is not among its results."""
        listed = sum(not each.success or each.error is not None for each in self.results)
        counted: Any = (self.statistics or {}).get("unsuccessful_expectations")
        return (self.success is False and not listed) or (is_number(counted) and counted > listed)


class Receipt(Reply):
    """What the warehouse made of a published result."""

    validation_id: str
    table: Table
    snapshot_id: str
    success: bool
    failed_critical: int
    failed_warning: int
    suite: str | None
    """None if it is none of the table's suites."""
    known_suite: bool
    covered: bool
    """True if it had every critical rule of its suite, as the file has them."""
    partial: bool
    notes: list[str]
    """Why it will not open the gate."""
    results: list[SanitizedResult]


class Publish(Strict, Action[Receipt]):
    """[Publishes](gate.md#publishing-a-validation) a validation of a snapshot."""

    action: ClassVar = "dq_publish"
    role: ClassVar = RUNNER
    needs: ClassVar = "read"

    table: Table
    snapshot_id: str
    result: PublishedResult
    rows: Count | None = None
    reads: dict[Table, str] | None = None
    batch: str | None = None
    code: dict[str, str] | None = None
    """For each of the project's own types, the digest of the module that the runner ran."""


class SliceResult(Strict):
    batch: str
    results: list[dict[str, Any]]


class SliceReceipts(Reply):
    slices: list[Receipt]
    """Each one's `results` holds only the rules that failed."""


class PublishSlices(Strict, Action[SliceReceipts]):
    """Publishes one suite on many slices, all or none. A slice's results leave out `expectation_config`."""

    action: ClassVar = "dq_publish_slices"
    role: ClassVar = RUNNER
    needs: ClassVar = "read"

    table: Table
    snapshot_id: str
    reads: dict[Table, str] | None = None
    suite_name: str
    expectations: list[dict[str, Any]] = Field(min_length=1, max_length=MAX_RULES)
    slices: list[SliceResult] = Field(min_length=1, max_length=MAX_SLICES)

    @model_validator(mode="after")
    def _a_result_for_each_rule(self) -> Self:
        if any(len(each.results) != len(self.expectations) for each in self.slices):
            raise ValueError("each slice needs one result for each of the expectations")
        return self

    def singly(self) -> Iterator[Publish]:
        for each in self.slices:
            pairs = zip(each.results, self.expectations, strict=True)
            results = [entry | {"expectation_config": config} for entry, config in pairs]
            body = {"table": self.table, "snapshot_id": self.snapshot_id, "reads": self.reads, "batch": each.batch}
            result = {"suite_name": self.suite_name, "results": results}
            yield read_request(self.action, Publish, body | {"result": result})
