"""How many 30% drops `usual` catches in seeded daily series, and how often it is wrong, beside a 14-day z-score.

The method's constants were chosen on other series: plain noise, steady growth and a peak on the month's last day.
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
    for kind in (payments, postings, sales, noisy_payments):
        found = count(kind, range(max(round(50 * scale), 1)))
        days = found.pop("all")
        for method, flagged in found.items():
            cells = (
                f"{flagged[drop]:,} of {days[drop]:,} ({flagged[drop] / days[drop]:.1%})" for drop in (True, False)
            )
            print(f"| {kind.__name__.replace('_', ' ')} | {method} | {' | '.join(cells)} |", flush=True)
