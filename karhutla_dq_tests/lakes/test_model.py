"""Whatever is committed, a validation that reuses the last one's metrics agrees with a run from nothing."""

from random import Random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import karhutla_dq
from karhutla_dq_tests.lakes.projects import LakeProject
from karhutla_dq_tests.projects import rule, suite

RULES = [
    rule("column_values_to_be_unique", {"severity": "warning"}, column="id"),
    rule("column_values_to_be_between", {"severity": "warning"}, column="n", max_value=80),
    rule("column_values_to_not_be_null", {"severity": "warning"}, column="m"),
    rule("column_sum_to_be_between", column="id", min_value=-1),
    rule("column_max_to_be_between", {"severity": "warning"}, column="m", max_value=98),
    rule("table_row_count_to_be_between", min_value=1),
]
STEPS = ["append"] * 6 + ["compact", "compact", "delete", "overwrite", "add_column", "swap_columns", "vacuum"]


class Model:
    """A lake table, and the rows that it must have. Each step gives True if it changes them or their columns."""

    def __init__(self, lake, name, random, *, mapped):
        self.lake, self.name, self.random, self.mapped = lake, name, random, mapped
        self.columns = ["id", "n", "m"]
        self.rows = self._drawn(30)
        lake.create(name, self.rows, mapped=mapped)

    def _drawn(self, size):
        drawn = {
            name: self.random.choices([*range(100), *[None] * 9 * (name != "id")], k=size) for name in self.columns
        }
        return pa.table(drawn, pa.schema((name, pa.int64()) for name in self.columns))

    def append(self):
        self.lake.append(self.name, more := self._drawn(self.random.randint(1, 4)))
        self.rows = pa.concat_tables([self.rows, more])
        return True

    def overwrite(self):
        self.rows = self._drawn(len(self.rows))
        self.lake.overwrite(self.name, self.rows)
        return True

    def delete(self):
        self.lake.delete(self.name, f"id = {(gone := self.random.choice(self.rows['id'].to_pylist()))}")
        self.rows = self.rows.filter(pc.field("id") != gone)
        return True

    def compact(self):
        self.lake.compact(self.name)
        return False

    def vacuum(self):
        self.lake.vacuum(self.name)

    def add_column(self):
        self.lake.add_column(self.name, name := f"c{len(self.columns)}")
        self.columns.append(name)
        self.rows = self.rows.append_column(name, pa.nulls(len(self.rows), pa.int64()))
        return True

    def swap_columns(self):
        if not self.mapped:
            return False
        for old, new in (("n", "was"), ("m", "n"), ("was", "m")):
            self.lake.rename_column(self.name, old, new)
        self.columns[1:3] = self.columns[2:0:-1]
        self.rows = self.rows.rename_columns(self.columns)
        return True


def answers(validation):
    return [
        (each.success, *map(each.result.get, ("unexpected_count", "observed_value"))) for each in validation.results
    ]


@pytest.mark.parametrize(("kind", "mapped"), [("delta", False), ("delta", True), ("iceberg", True)])
def test_any_commits_give_the_answers_of_a_run_from_nothing(served, new_lake, kind, mapped):
    project, random = LakeProject(served, lake := new_lake(kind)), Random(f"{kind} {mapped}")
    model = Model(lake, project.name, random, mapped=mapped)
    project.suite(*RULES)
    project.report("SELECT sum(n)::INTEGER AS n FROM {table}")
    assert project.validate()
    steps = random.sample(STEPS, len(STEPS))
    while steps:
        taken = [steps.pop() for _ in range(min(random.choice([1, 1, 2]), len(steps)))]
        changes = [getattr(model, step)() for step in taken]
        if any(changes) or None not in changes:  # A vacuum may close the gate or not.
            assert project.problems() == ["data_changed"] * any(changes), taken
        right = answers(karhutla_dq.validate(model.rows, suite(*RULES)))
        assert answers(project.validate().published[0].validation) == right, taken
        assert answers(karhutla_dq.validate(lake.location(project.name), suite(*RULES))) == right, taken
        assert project.issue() == {"n": [pc.sum(model.rows["n"]).as_py()]}, taken
