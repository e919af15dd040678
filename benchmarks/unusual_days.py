"""How many 30% drops `usual` catches in seeded daily series, and how often it is wrong, beside a 14-day z-score.

The method was shaped on the series of TUNED_ON, and on plainer ones. Those of HELD_OUT were written afterwards.
"""

import math
from calendar import monthrange
from collections import Counter
from datetime import date, timedelta
from random import Random
from statistics import fmean, stdev

from karhutla_dq.formats.controls.baseline import DAYS, Band, Point, expected

LENGTH, FIRST_COUNTED = 365, 91


def days_left(day):
    return monthrange(day.year, day.month)[1] - day.day


def payments(random, days):
    """Counts with 3% noise and low weekends, growing in a straight line, that climb over a month's last three days."""
    size, growth, peak = random.uniform(5e3, 5e5), random.uniform(0, 0.002), random.uniform(0.4, 1.2)
    week = [1.1, 1, 1, 1, 1.15, random.uniform(0.3, 0.6), random.uniform(0.15, 0.3)]
    for age, day in enumerate(days):
        mean = size * (1 + growth * age) * week[day.weekday()] * (1 + peak * max(3 - days_left(day), 0) / 3)
        yield day, random.gauss(mean, math.sqrt(mean + (0.03 * mean) ** 2))


def postings(random, days):
    """Weekdays only, with heavy-tailed 3% noise, and a peak on the last weekday of the month."""
    size, peak, week = random.uniform(1e6, 1e9), random.uniform(1.5, 3), [random.uniform(0.8, 1.2) for _ in range(5)]
    for day in (day for day in days if day.weekday() < 5):
        closes = (day + timedelta(3 if day.weekday() == 4 else 1)).month != day.month
        students_t = random.gauss(0, 1) / math.sqrt(random.gammavariate(2.5, 2) / 5)
        yield day, size * week[day.weekday()] * (peak if closes else 1) * math.exp(0.03 * students_t * 0.6**0.5)


def sales(random, days):
    """Busy weekends, a yearly wave, noise that lasts for days, and peaks on the month's last day and its first."""
    size, phase, noise = random.uniform(1e4, 1e7), random.uniform(0, 7), 0
    for age, day in enumerate(days):
        noise = 0.6 * noise + random.gauss(0, 0.025)
        turn = 1.6 if not days_left(day) else 1.25 if day.day == 1 else 1
        yield day, size * (1.7 if day.weekday() > 4 else 1) * turn * (1 + 0.15 * math.sin(phase + age / 58) + noise)


def noisy_payments(random, days):
    """The payments with 6% noise in all."""
    return ((day, value * random.gauss(1, 0.052)) for day, value in payments(random, days))


def transfers(random, days):
    """A shrinking count with evenly spread noise, closed on Sundays, and with a peak on the month's last two days."""
    size, decay, peak = random.uniform(2e3, 2e5), random.uniform(0, 0.002), random.uniform(1.3, 2.5)
    week = [*(random.uniform(0.85, 1.25) for _ in range(5)), random.uniform(0.3, 0.5)]
    for age, day in enumerate(days):
        if day.weekday() < 6:
            usual = size * math.exp(-decay * age) * week[day.weekday()] * (peak if days_left(day) < 2 else 1)
            yield day, round(usual * random.uniform(0.93, 1.07))


def card_spend(random, days):
    """A level that wanders by 0.7% a day, 4% noise on weekdays and 5% at weekends, and a fixed sum at month's end."""
    level, fixed = (size := random.uniform(1e7, 1e10)), random.uniform(0.3, 1) * size
    week = [0.9, 0.9, 0.95, 1, 1.2, 1.4, 1.1]
    for day in days:
        level *= random.gauss(1, 0.007)
        noise = random.lognormvariate(0, 0.04 if day.weekday() < 5 else 0.05)
        yield day, (level * week[day.weekday()] + fixed * (not days_left(day))) * noise


def settlements(random, days):
    """Weekends at a tenth, 3% noise, growth that sets in halfway, and a quiet last day before a busy first."""
    size, growth = random.uniform(1e4, 1e6), random.uniform(0.001, 0.003)
    for age, day in enumerate(days):
        turn = 0.8 if not days_left(day) else 1.8 if day.day == 1 else 1
        trend = 1 + growth * max(age - LENGTH // 2, 0)
        yield day, size * (0.1 if day.weekday() > 4 else 1) * turn * trend * random.gauss(1, 0.03)


HELD_OUT = (transfers, card_spend, settlements)
TUNED_ON = (payments, postings, sales, noisy_payments)


def count(kind, seeds):
    """For each method: how many days it flagged, by whether they were drops. Under "all", how many there were."""
    found = {"all": Counter(), "usual": Counter(), "z-score": Counter()}
    for seed in seeds:
        random = Random(f"{kind.__name__} {seed}")
        start = date(2023, 1, 1) + timedelta(random.randrange(1000))
        series = list(kind(random, [start + timedelta(age) for age in range(LENGTH)]))
        drops = [random.random() < 0.03 for _ in series]
        points = [Point.on(day, value * (0.7 if drop else 1)) for (day, value), drop in zip(series, drops, strict=True)]
        for place, (point, drop, band) in enumerate(zip(points, drops, expected(points, DAYS), strict=True)):
            if point.position >= start.toordinal() + FIRST_COUNTED:
                before = [each.value for each in points[place - 14 : place]]
                found["all"][drop] += 1
                found["usual"][drop] += isinstance(band, Band) and not band.holds(point.value)
                found["z-score"][drop] += abs(point.value - fmean(before)) > 3 * stdev(before)
    return found


def run(scale):
    print("\n### Unusual days\n\n| Series | Method | Drops caught | False alarms |\n|---|---|--:|--:|")
    for kind in (*HELD_OUT, *TUNED_ON):
        found = count(kind, range(max(round(50 * scale), 1)))
        days = found.pop("all")
        for method, flagged in found.items():
            cells = (
                f"{flagged[drop]:,} of {days[drop]:,} ({flagged[drop] / days[drop]:.1%})" for drop in (True, False)
            )
            print(f"| {kind.__name__.replace('_', ' ')} | {method} | {' | '.join(cells)} |", flush=True)
