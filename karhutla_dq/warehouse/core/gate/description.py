"""A decision's chain as the manifest keeps it, and as `lineage` shows it."""

from collections.abc import Iterator

from karhutla_dq.protocol.lineage import ChainTable, CitedValidation, DbtOrigin, LiftedFailure
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.gate.decision import GatedTable
from karhutla_dq.warehouse.core.gate.facts import Decision
from karhutla_dq.warehouse.core.ledger.ledger import Ledger


def describe_chain(ledger: Ledger, reading: Reading, decision: Decision) -> list[ChainTable]:
    """It holds names, hashes, counts and reviewed SQL, and no value of any row."""
    for waiver in decision.waivers:
        ledger.waivers.require_archived(waiver)
    return [_described(ledger, reading, decision, gated) for gated in decision.chain.values()]


def _described(ledger: Ledger, reading: Reading, decision: Decision, gated: GatedTable) -> ChainTable:
    origin, table = gated.origin, gated.table
    dbt = gated.config.dbt if gated.current else None  # The manifest says nothing of how an earlier one was built.
    return ChainTable(
        table=table,
        snapshot_id=gated.snapshot.snapshot_id,
        direct=gated.current and table in decision.snapshots,
        current=gated.current,
        binding=reading.binding(table),
        lake=reading.lake_version(table) if gated.current else gated.lake_as_read,
        dbt=dbt and DbtOrigin(node=dbt.node_id, kind=dbt.kind, code=dbt.code, compared=dbt.is_compared),
        load=origin and origin.load,
        days=tuple(load for _, (_, load) in sorted(gated.days.items())),
        writes=origin.writes if origin else (),
        write_count=origin.write_count if origin else 0,
        links=tuple(dict.fromkeys(gated.links)),
        validations=tuple(
            CitedValidation(
                validation_id=each.validation_id, suite=name, run_by=each.run_by, validated_at=each.validated_at
            )
            for name, each in gated.verdicts.items()
        ),
        lifted_failures=tuple({(each.suite, each.rule): each for each in _lifted(ledger, reading, gated)}.values()),
        waivers=tuple(decision.waived[gated.snapshot]),
        problems=tuple(decision.by_snapshot[gated.snapshot]),
    )


def _lifted(ledger: Ledger, reading: Reading, gated: GatedTable) -> Iterator[LiftedFailure]:
    """The critical rules that failed on these same rows, and that the validations now cited did not hold them to."""
    if gated.snapshot.snapshot_id is None:
        return
    mentions = ledger.past.find("snapshot_id", gated.snapshot.snapshot_id)
    if gated.current and (stored := reading.find(gated.table)) and stored.origin:
        mentions = sorted({*mentions, *ledger.past.find("contents", stored.contents_id(reading.fingerprint(stored)))})
    cited = {verdict.link for verdict in gated.verdicts.values()}
    rules = {rule.name: rule for file in gated.files if file.suite for rule in file.suite.rules}
    for mention in (each for each in mentions if each.failed_critical and each.link not in cited):
        earlier = ledger.past.read(mention.link)[0]
        for name in (entry.name for entry in earlier.failed_critical):
            rule = rules.get(name)
            if rule is None or not rule.critical or rule.digest not in earlier.covered:
                since = "removed" if rule is None else "changed" if rule.critical else "made a warning"
                facts = {"suite": mention.suite, "rule": name, "validation_id": earlier.validation_id, "since": since}
                yield LiftedFailure.model_validate(facts)
