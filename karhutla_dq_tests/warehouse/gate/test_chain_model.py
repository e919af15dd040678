"""Random histories of files, loads, builds, edits, waivers and kills.

A signed figure must equal the one computed afresh from files that pass their suites, and a sound project is signed.
With waivers, a report is signed only if a waiver that was not revoked saw each fault, or a worse one.
"""

import random

import pytest

from karhutla_dq.client.waivers import revoke_waiver
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.gate.books import ANY_ROWS, Books

DAYS = ["2024-01-30", "2024-01-31", "2024-02-01"]
TABLES = {
    "loans": {"file": "drop/{date}.csv", "partition": {"column": "day", "start": DAYS[0], "end": DAYS[-1]}},
    "rates": {"file": "drop/rates.csv"},
    "valued": {"sql": "SELECT loans.amt * rates.amt AS amt FROM loans, rates"},
    "mart": {"sql": "SELECT sum(amt)::BIGINT AS amt FROM valued"},
}
POSITIVE = suite(rule("column_values_to_be_between", column="amt", min_value=1))
SUITES = {"loans": POSITIVE, "rates": POSITIVE, "mart": ANY_ROWS}
BROKEN = None
"""In place of an amount: a file that cannot be loaded."""


class Model:
    def __init__(self, books, chance):
        self.books, self.chance = books, chance
        self.on_disk = {}
        self.offered = {}
        """Each file's amount at the latest attempt to load it. It is all that the oracle knows."""

    def deliver(self, name=None, amounts=(BROKEN, -3, 2, 5, 7, 11, 13)):
        name = name or self.chance.choice([*DAYS, "rates"])
        self.on_disk[name] = amount = self.chance.choice(amounts)
        day = DAYS[0] if name == "rates" else name
        text = f"day,amt\n{day},1\n{day},1,1\n{day},1\n" if amount is BROKEN else f"day,amt\n{day},{amount}\n"
        self.books.edit({f"drop/{name}.csv": text})

    def load(self, name=None):
        name = name or self.chance.choice([*DAYS, "rates"])
        if name in self.on_disk:
            load = (self.books.load, name) if name == "rates" else (self.books.load_days, "loans", name)
            assert self.books.fails(*load) == (self.on_disk[name] is BROKEN)
            self.offered[name] = self.on_disk[name]

    def correct(self):
        name = self.chance.choice([*DAYS, "rates"])
        self.deliver(name)
        self.load(name)

    def build(self):
        self.books.fails(self.books.load, self.chance.choice(["valued", "mart"]))

    def edit(self):
        table = self.chance.choice(list(TABLES))
        statements = [f"UPDATE {table} SET amt = amt + 1", f"DELETE FROM {table}", f"INSERT INTO {table} FROM {table}"]
        self.books.fails(self.books.write, self.chance.choice(statements))

    def validate(self):
        for table in SUITES:
            self.books.fails(self.books.validate, table)

    def rebuild_and_validate(self):
        for table in ("valued", "mart"):
            self.books.fails(self.books.load, table)
        self.validate()

    def kill(self):
        self.books.warehouse.kill()
        self.books.warehouse.restart()

    def mend(self):
        for name in [*DAYS, "rates"]:
            if (self.on_disk.get(name) or 0) < 1:
                self.deliver(name, [2, 5, 7])
            self.load(name)
        self.rebuild_and_validate()
        assert self.books.outcome() == self.right_figure()

    def right_figure(self):
        """None if a file is missing, broken or fails its suite."""
        amounts = [self.offered.get(name) or 0 for name in [*DAYS, "rates"]]
        return sum(amounts[:-1]) * amounts[-1] if min(amounts) > 0 else None


@pytest.mark.parametrize("seed", [1, 2])
def test_a_signed_figure_is_the_one_that_the_files_give(warehouse, seed):
    books, chance, seen = Books(warehouse()), random.Random(seed), set()
    with books.start_over(TABLES, SUITES, "SELECT amt FROM mart").client:
        model = Model(books, chance)
        weights = {model.deliver: 2, model.load: 2, model.correct: 7, model.build: 4, model.edit: 3, model.validate: 7}
        weights |= {model.rebuild_and_validate: 6, model.kill: 0.5, model.mend: 5}
        for number, step in enumerate(chance.choices(list(weights), list(weights.values()), k=70)):
            step()
            outcome = books.outcome()
            if isinstance(outcome, set):
                seen |= {reason for _, reason in outcome}
            else:
                assert outcome is not None and outcome == model.right_figure(), f"step {number}: {step.__name__}"
                seen.add("signed")
    assert seen >= {"signed", "stale", "edited", "incomplete"}
    assert inspect_archive(books.warehouse.project).problems == []


class WaivingModel:
    """Daily files, whose amounts below 1 fail a rule. The oracle knows the rows, and what each approver saw."""

    def __init__(self, books, chance):
        self.books, self.chance = books, chance
        self.days, self.floor = {}, 1
        self.edits = 0
        self.is_edited, self.loaded_since_edit = False, set()
        self.seen = {}
        """For each waiver that is not revoked: its subject, and the fault as it was."""
        self.load(DAYS[0])

    def load(self, day=None, amounts=None):
        day = day or self.chance.choice(DAYS[:2] * 6 + DAYS[2:])
        self.days[day] = amounts or [5, *self.chance.choices([-3, 7], k=self.chance.randint(0, 2))]
        self.books.edit({f"drop/{day}.csv": "day,amt\n" + "".join(f"{day},{each}\n" for each in self.days[day])})
        self.books.load_days("loans", day)
        self.loaded_since_edit.add(day)
        self.is_edited &= self.loaded_since_edit != self.days.keys()

    def worsen(self):
        self.load(DAYS[0], [*self.days[DAYS[0]], -3])

    def edit(self):
        self.books.write("UPDATE loans SET amt = amt * 2")
        self.days = {day: [each * 2 for each in amounts] for day, amounts in self.days.items()}
        self.edits, self.is_edited, self.loaded_since_edit = self.edits + 1, True, set()

    def change_rule(self):
        self.floor = 3 - self.floor
        at_least = rule("column_values_to_be_between", {"name": "floor"}, column="amt", min_value=self.floor)
        self.books.edit({"suites/warehouse.main.loans.json": suite(at_least)})

    def faults(self):
        """Each subject's identity, which a waiver must match, and its size, which a waiver must reach."""
        found = {day: (None, 0) for day in DAYS if day not in self.days}
        if failing := sum(each < self.floor for amounts in self.days.values() for each in amounts):
            found["floor"] = self.floor, failing
        return found | ({"edited": (self.edits, 0)} if self.is_edited else {})

    def uncovered(self):
        return {
            what
            for what, (identity, size) in self.faults().items()
            if not any((what, identity) == then[:2] and size <= then[2] for then in self.seen.values())
        }

    def waive(self):
        faults = self.faults()
        for what in sorted(self.uncovered()):
            self.seen[self.books.waive("loans", what).waiver_id] = what, *faults[what]
        for what in {"floor", "edited", *DAYS} - faults.keys():
            assert self.books.fails(self.books.waive, "loans", what)

    def revoke(self):
        if self.seen:
            waiver_id = self.chance.choice(list(self.seen)[-3:])
            revoke_waiver(self.books.approver, waiver_id)
            del self.seen[waiver_id]

    def kill(self):
        self.books.warehouse.kill()
        self.books.warehouse.restart()


@pytest.mark.parametrize("seed", [1, 2])
def test_no_waiver_covers_more_than_was_seen(warehouse, seed):
    books, chance, seen = Books(warehouse()), random.Random(seed), set()
    with books.start_over({"loans": TABLES["loans"]}, {}, "SELECT sum(amt)::BIGINT FROM loans").client:
        model = WaivingModel(books, chance)
        weights = {model.load: 9, model.edit: 3, model.change_rule: 1, model.waive: 6, model.revoke: 3}
        steps = chance.choices(list(weights), list(weights.values()), k=20)
        for step in (model.worsen, model.edit):  # Each fault is waived, and then grows.
            place = chance.randrange(len(steps))
            steps[place:place] = [step, model.waive, step]
        steps = [model.change_rule, model.waive, *steps, model.waive, model.kill, model.revoke, model.kill]
        for number, step in enumerate(steps):
            step()
            books.validate("loans")
            outcome, uncovered = books.outcome(), model.uncovered()
            reasons = {{"floor": "failed_critical", "edited": "edited"}.get(what, "incomplete") for what in uncovered}
            expected = {("loans", reason) for reason in reasons} or sum(map(sum, model.days.values()))
            assert outcome == expected, f"step {number}: {step.__name__}"
            if not uncovered:
                cited = {each["waiver_id"]: each["what"] for each in books.chain()["loans"].get("waivers", ())}
                assert cited.keys() <= model.seen.keys() and set(cited.values()) == model.faults().keys()
                seen.update(cited.values())
            seen |= {f"{what} outgrew" for what in uncovered & {then[0] for then in model.seen.values()}}
    assert seen >= {"floor", "edited", DAYS[2], "floor outgrew", "edited outgrew"}
    assert inspect_archive(books.warehouse.project).problems == []
