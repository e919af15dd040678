from datetime import date
from itertools import product
from random import Random

import pytest

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.checkpoints import Checkpoint, job_name, read_checkpoint, read_checkpoints
from karhutla_dq.project.cron import check_cron
from karhutla_dq.project.partitions import NamedBatch, Partition, chosen_by, slices_of, split_batches
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import write_files

GOOD = "validations:\n  - {table: warehouse.main.t, batch: 2024-02-01}\nschedule: {cron: 0 6 * * *}\n"


def labels(written, **partition):
    partition = Partition(column="at", start="2023-12-30", **partition)
    return [one.label for one in slices_of(split_batches(written), partition, {"big": "n > 1"}, date(2024, 3, 1))]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("bad.yaml", "validations: []", "validations"),
        ("bad.yaml", GOOD + "report: [a]", "Did you mean 'reports'"),
        ("bad.yaml", GOOD.replace("0 6 * * *", "0 25 * * *"), "'25' is no hour"),
        ("bad.yaml", GOOD.replace("* * *", "30 feb *"), "no such day"),
        ("bad.yaml", GOOD.replace("*}", "*, timezone: Mars/Olympus}"), "timezone"),
        ("bad.yaml", GOOD.replace("2024-02-01", "1/2/2024"), "is not a batch"),
        ("bad.yml", GOOD, "and then .yaml"),
        ("my checkpoint.yaml", GOOD, "name it with"),
    ],
)
def test_a_broken_checkpoint_says_why_and_leaves_the_others(tmp_path, file, content, message):
    files = {"good.yaml": GOOD, file: content, "README.md": "notes", ".good.yaml.swp": "x"}
    found = read_checkpoints(Project(write_files(tmp_path, {f"config/checkpoints/{n}": c for n, c in files.items()})))
    good, (bad,) = found.pop("good"), found.values()
    assert good.checkpoint.validations[0].batch == "2024-02-01"
    assert file in bad.problem and message in bad.problem


def test_a_checkpoint_is_found_by_its_name_and_by_no_path(tmp_path):
    project = Project(write_files(tmp_path, {"config/checkpoints/daily.yaml": GOOD, "config/other.yaml": GOOD}))
    checkpoint = read_checkpoint(project, "daily")
    assert Checkpoint.model_validate(checkpoint.model_dump(mode="json", exclude_defaults=True)) == checkpoint
    with pytest.raises(ConfigError, match="Did you mean 'daily'"):
        read_checkpoint(project, "dayly")
    with pytest.raises(ConfigError, match="cannot be a checkpoint's name"):
        read_checkpoint(project, "../other")


def test_no_two_checkpoints_share_a_job(tmp_path):
    names = ["".join(letters) for size in range(1, 6) for letters in product("_-X5F", repeat=size)]
    assert len({job_name(Project(tmp_path), name) for name in names}) == len(names)


def test_dagster_takes_every_cron_line_that_a_checkpoint_may_hold():
    from dagster._utils.schedules import is_valid_cron_string

    random, taken = Random(0), 0
    odd = "0 1 2 7 12 30 31 59 60 */5 */0 */99 1-5 5-1 0-7 1-9/2 5/2 feb mon-fri sat-sun L ? 1,L"
    items = ["*"] * 12 + odd.split()
    for _ in range(3000):
        line = " ".join(",".join(random.sample(items, random.choice([1, 1, 1, 2]))) for _ in range(5))
        try:
            line = check_cron(line)
        except ValueError:
            continue
        taken += 1
        assert is_valid_cron_string(line), line
    assert taken > 100
    assert all(is_valid_cron_string(check_cron(f"@{word}")) for word in ("hourly", "daily", "weekly", "monthly"))


@pytest.mark.parametrize(
    ("written", "by", "expected"),
    [
        ("2024-02-28..2024-03-01", "day", ["2024-02-28", "2024-02-29", "2024-03-01"]),
        (" 2024-1-5 , big,2024-01-05", "day", ["2024-01-05", "big"]),
        ("2023-12..2024-02", "day", ["2023-12", "2024-01", "2024-02"]),
        ("2024-01-30..2024-01", "day", ["2024-01-30", "2024-01-31"]),
        ("2024-02-28..latest", "day", ["2024-02-28", "2024-02-29"]),
        ("2024-01-31..2024-02-01", "month", ["2024-01", "2024-02"]),
        ("latest", "month", ["2024-02"]),
    ],
)
def test_batches_are_days_months_ranges_and_names(written, by, expected):
    assert labels(written, by=by) == expected


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("2024-02-30", "not in the calendar"),
        ("2024-02-02..2024-02-01", "ends before it starts"),
        ("2023-12-29..2024-01-01", "before the partition's start"),
        ("2024-01-01..2999-12-31", "at most 5,000"),
        ("2024-01-01..", "is not a batch"),
        ("2024-01-01,,", "is not a batch"),
    ],
)
def test_a_batch_that_cannot_be_is_refused(written, message):
    with pytest.raises(ConfigError, match=message):
        labels(written)


def test_latest_stops_at_the_partitions_end():
    assert labels("latest", end="2024-01-31") == ["2024-01-31"]


@pytest.mark.parametrize(
    ("condition", "depends"), [('"NIK" > 1', True), ("COLUMNS('n.*') > 1", True), ("nik_kind = 'a'", False)]
)
def test_a_filter_depends_on_each_column_that_it_can_reach(condition, depends):
    assert bool(chosen_by(NamedBatch("f", condition), None, ["nik"])) == depends
