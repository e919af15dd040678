import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from dagster._utils.schedules import cron_string_iterator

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
        for tick in cron_string_iterator(start.timestamp(), cron, own):
            if tick > now:
                break
            loaded.add(Period.of(tick.astimezone(zone).date(), by).previous)
        assert due_days(config, zone, now).due == {day.label for day in loaded if day.first >= start.date()}
