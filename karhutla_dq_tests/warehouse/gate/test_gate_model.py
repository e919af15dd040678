"""Random histories against a simple model: no report on unverified data, and no refusal when all is in order."""

import random
import shutil
from dataclasses import dataclass

import pytest

from karhutla_dq.client.client import Client
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.bank import ACCOUNTS, result_of

USERS = ("verifier", "both")
SUITES = ("first", "second")


def floor(value):
    return rule("column_values_to_be_between", column="balance", min_value=value)


@dataclass
class Seen:
    version: int
    user: str
    floors: set
    passed: bool


class Model:
    """Keeps what it takes to say who verified what, and mirrors each step on the real server."""

    def __init__(self, bank, client, chance):
        self.bank, self.client, self.chance = bank, client, chance
        self.balances, self.version, self.floors, self.seen = [10, 20, 30], 0, {}, {}
        (bank.root / f"suites/{ACCOUNTS}.json").unlink()
        for name in SUITES:
            self.edit_suite(name)

    def write(self):
        value = self.chance.choice([-5, 3, 40, 50])
        sql, self.balances = self.chance.choice(
            [
                (f"INSERT INTO accounts VALUES (9, 'east', {value}, '1')", [*self.balances, value]),
                (f"UPDATE accounts SET balance = {value}", [value] * len(self.balances)),
                ("UPDATE accounts SET balance = balance + 50", [each + 50 for each in self.balances]),
                ("CREATE OR REPLACE TABLE accounts AS FROM accounts", self.balances),
            ]
        )
        self.bank.write(sql)
        self.version += 1

    def edit_suite(self, name=None):
        name = name or self.chance.choice(SUITES)
        self.floors[name] = set(self.chance.sample([-10, 0, 5], self.chance.randint(1, 2)))
        self.bank.edit({f"suites/{ACCOUNTS}/{name}.json": suite(*map(floor, self.floors[name]), name=name)})

    def validate(self):
        user = self.chance.choice(USERS)
        self.client.validate(ACCOUNTS, connection=self.bank[user])
        for name, floors in self.floors.items():
            self.seen[name] = Seen(self.version, user, floors, min(self.balances) >= max(floors))

    def publish_weakened(self):
        name, user = self.chance.choice(SUITES), self.chance.choice(USERS)
        self.bank.publish(result_of(floor(-99), rows=len(self.balances), name=name), user=user)
        self.seen[name] = Seen(self.version, user, set(), True)

    def publish_sample(self):
        name = self.chance.choice(SUITES)
        rules = [floor(value) for value in self.floors[name]]
        self.bank.publish(result_of(*rules, rows=1, failing=rules[: self.chance.randint(0, 1)], name=name))

    def restart(self):
        self.chance.choice([self.bank.warehouse.kill, self.bank.warehouse.stop])()
        if self.chance.random() < 0.3:
            shutil.rmtree(self.bank.root / ".karhutla" / "index", ignore_errors=True)
        self.bank.restart()

    def reasons(self, user):
        for name in SUITES:
            if (seen := self.seen.get(name)) is None:
                yield "not_validated"
                continue
            facts = {
                "data_changed": seen.version != self.version,
                "failed_critical": not seen.passed,
                "same_identity": seen.user == user,
                "suite_changed": not self.floors[name] <= seen.floors,
            }
            yield from (reason for reason, holds in facts.items() if holds)


@pytest.mark.parametrize("seed", [1, 2])
def test_the_gate_agrees_with_the_model_at_every_step(new_bank, seed):
    bank, chance, outcomes = new_bank(), random.Random(seed), set()
    with Client(bank.root) as client:
        model = Model(bank, client, chance)
        steps = (
            model.write,
            model.edit_suite,
            model.validate,
            model.publish_weakened,
            model.publish_sample,
            model.restart,
        )
        for number, step in enumerate(chance.choices(steps, weights=[5, 3, 8, 1, 2, 1], k=80)):
            step()
            for user in ("reporter", "both"):
                expected = sorted(model.reasons(user))
                assert bank.reasons(user) == expected, f"step {number}: {step.__name__}"
                outcomes.update(expected or ["open"])
    assert outcomes >= {"open", "data_changed", "failed_critical", "same_identity", "suite_changed"}
    assert inspect_archive(bank.warehouse.project).problems == []
