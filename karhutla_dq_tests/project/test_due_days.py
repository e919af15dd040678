import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from dagster._utils.schedules import cron_string_iterator

from karhutla_dq.project.cron import Schedule
from karhutla_dq.project.due_days import due_days
from karhutla_dq.project.partitions import Period
from karhutla_dq.project.tables import TableConfig

CRONS = [
    "0 6 * * *",
    "30 23 * * 2-6",
    "0 6 3 * *",
    "0 6 l * *",
    "0 1,22 * * sun",
    "0 6 1,15 * mon",
    "0 3-3 * * *",
    "0 6 5-5 * sun-sun",
    "@daily",
    "@weekly",
]
ZONES = ["UTC", "Asia/Jakarta", "America/New_York"]


@pytest.mark.parametrize("cron", CRONS)
def test_the_days_that_are_due_are_those_that_dagsters_ticks_have_loaded(cron):
    chance = random.Random(cron)
    for _ in range(6):
        zone, own, by = ZoneInfo(chance.choice(ZONES)), chance.choice(ZONES), chance.choice(["day", "month"])
        start = datetime(2024, 2, 1, tzinfo=zone)
        now = start.astimezone(UTC) + timedelta(minutes=chance.randrange(100 * 24 * 60), seconds=30)
        partition = {"column": "day", "by": by, "start": start.date()}
        config = TableConfig(file="{date}.csv", partition=partition, schedule={"cron": cron, "timezone": own})
        loaded = set()
        for tick in cron_string_iterator(start.timestamp(), config.schedule.cron, own):
            if tick > now:
                break
            loaded.add(Period.of(tick.astimezone(zone).date(), by).previous)
        assert due_days(config, zone, now).due == {day.label for day in loaded if day.first >= start.date()}


def test_dagster_ticks_at_the_hours_that_a_line_means():
    chance, start = random.Random(0), datetime(2024, 3, 1, tzinfo=UTC)
    choices = [
        "0 5-5 5-5/2",
        "3 3-3 3-3/2 0-0,9 8-20/6 23-23",
        "* * * 5-5 1-1,20 l */10 2-9/3 1-31 */1",
        "* * 3-3 mar-mar 3-4",
        "* * * 1-1 0-0 7-7 sun-sun 0-7/2 1-7/2 5-7 6-7,2 mon-fri */2 0-7 1-7 0-6 */1",
    ]
    for _ in range(150):
        schedule = Schedule(cron=" ".join(chance.choice(field.split()) for field in choices))
        days = [start.date() + timedelta(days=number) for number in range(40)]
        meant = [datetime.combine(day, clock, UTC) for day in days for clock in schedule.times_on(day)]
        ticks = cron_string_iterator(start.timestamp(), schedule.cron, "UTC")
        assert [next(ticks) for _ in meant] == meant, schedule.cron
    assert [str(clock) for clock in Schedule(cron="0 3-3 * * *").times_on(start.date())] == ["03:00:00"]
