"""Random drafts, approvals, rejections, outages and kills, against a model that tries every assignment of roles."""

import itertools
import random
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from karhutla_dq.client.reports import deliver_reports
from karhutla_dq.errors import KarhutlaError, Refused
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq_tests.warehouse.reports.desk import FILES, PEOPLE, Desk


def most_filled(roles, people):
    orders = itertools.permutations([*people, *[None] * len(roles)], len(roles))
    return max(sum(role in PEOPLE.get(who, ()) for role, who in zip(roles, order, strict=True)) for order in orders)


@dataclass
class Draft:
    issuer: str
    period: str
    roles: list
    approved_by: list = field(default_factory=list)
    rejected: bool = False
    replaced: bool = False

    @property
    def state(self):
        if most_filled(self.roles, self.approved_by) == len(self.roles):
            return "released"
        return "rejected" if self.rejected else "replaced" if self.replaced else "draft"

    def allows(self, who, approving):
        may = self.state == "draft" and who not in (self.issuer, *self.approved_by)
        may = may and not set(self.roles).isdisjoint(PEOPLE.get(who, ()))
        return may and (not approving or most_filled(self.roles, [*self.approved_by, who]) > len(self.approved_by))


def test_nothing_is_released_or_delivered_without_its_approvals(warehouse, tmp_path):
    chance, desk = random.Random(1904), Desk(warehouse(FILES)).declare()
    share, away, drafts, kills = tmp_path / "share", tmp_path / "away", {}, 0
    (share / "out").mkdir(parents=True)

    def issue():
        roles = chance.choice([["cfo"], ["risk_head", "cfo"], ["risk_head", "risk_head", "cfo"]])
        draft = Draft(chance.choice(["reporter", "boss"]), chance.choice(["2024-01", "2024-02"]), roles)
        earlier = {report_id: each for report_id, each in drafts.items() if each.period == draft.period}
        released = [None, *(report_id for report_id, each in earlier.items() if each.state == "released")][-1]
        desk.edit(approvers=roles, deliver=[{"folder": str(share / "out")}])
        report_id = desk.issue(draft.issuer, released and "Restated", period=draft.period)
        assert desk.listed()[report_id]["supersedes"] == released
        for each in earlier.values():
            each.replaced = True
        drafts[report_id] = draft

    def sign(report_id, who, approving, killed):
        draft, act = drafts[report_id], desk.approve if approving else desk.reject
        allowed, took = draft.allows(who, approving), False
        assert (report_id in desk.waiting(who)) == draft.allows(who, True)
        killer = threading.Timer(chance.uniform(0, 0.04), desk.served.kill)
        if killed:
            killer.start()
        with suppress(KarhutlaError if killed else Refused):
            took = bool(act(report_id, who))
        if killed:
            killer.join()
            desk.served.restart()
            kept = f"local:{who}" in [each.by for each in desk.verify(desk.fetch(report_id, "auditor")).sign_offs]
            assert kept or not took
            took = kept
        else:
            assert took == allowed
        draft.approved_by += [who] * (took and approving)
        draft.rejected |= took and not approving

    def arrived():
        folders = list((share / "out").glob("[!.]*"))
        assert all(desk.verify(folder).valid for folder in folders)
        return {folder.name.removeprefix(f"{desk.name}-") for folder in folders}

    for step in range(160):
        luck = chance.random()
        if not drafts or luck < 0.17:
            issue()
        elif luck < 0.22:
            share.rename(away) if share.exists() else away.rename(share)
        else:
            report_id, who, approving = (
                chance.choice(list(drafts)[-3:]),
                chance.choice([*PEOPLE, "auditor"]),
                luck < 0.9,
            )
            killed = kills < step // 32 and drafts[report_id].allows(who, approving)
            kills += killed
            sign(report_id, who, approving, killed)
        states = {report_id: each.state for report_id, each in drafts.items()}
        released = {report_id for report_id, state in states.items() if state == "released"}
        assert {report_id: each["state"] for report_id, each in desk.listed().items()} == states
        assert arrived() <= released

    if away.exists():
        away.rename(share)
    deliver_reports(desk.by("auditor"))
    withheld = [facts["report_id"] for _, facts in desk.events("delivery_withheld")]
    delivered = [facts["report_id"] for _, facts in desk.events("report_delivered")]
    in_force = {drafts[report_id].period: report_id for report_id in sorted(released)}
    assert sorted(delivered + withheld) == sorted(released) and set(withheld).isdisjoint(in_force.values())
    # A kill can come between sending a report and recording that, and its restatement before the next attempt.
    assert set(delivered) <= arrived() and len(arrived().intersection(withheld)) <= kills
    assert kills >= 3 and {"released", "rejected", "replaced"} <= set(states.values())
    assert len(desk.events("report_approved")) == sum(len(each.approved_by) for each in drafts.values())
    assert not inspect_archive(desk.served.project).problems
