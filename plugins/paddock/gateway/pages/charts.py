"""The pages' plots. Each is None while there is nothing to draw."""

import math
import time

from paddock.gateway.pages.plots import Axis, Dot, Plot, Series
from paddock.gateway.pages.wording import counted, duration, moment
from paddock.ledger.evaluations import Counts
from paddock.ledger.gpu_hours import GpuHours
from paddock.ledger.ratings import Point
from paddock.ledger.record import Record
from paddock.ledger.selections import Candidate, Selection
from paddock.ledger.state import Json

_MOST_POINTS = 200


def stress_plot(stress: Json | None) -> Plot | None:
    if not stress or not (latencies := stress["latencies"]):
        return None
    dots = [Dot(n, s, f"Request {n + 1}: {duration(s)}") for n, s in enumerate(latencies)]
    median, slow = (stress["percentiles"][rank] for rank in ("50", "95"))
    return Plot(
        f"The latency of {counted(len(dots), 'request')}, with a median of {duration(median)}",
        Axis.slots([str(n + 1) for n in range(len(dots))]),
        Axis.around([0, *latencies]),
        "Request",
        "Seconds",
        [Series("Latency", dots, is_joined=False)],
        rules=[(median, "Median"), (slow, "95th percentile")],
    )


def profile_plots(profile: Json | None) -> list[Plot]:
    levels = (profile or {}).get("levels") or []

    def series(name: str, key: str, unit: str) -> Series:
        dots = [
            Dot(n, level[key], f"{level['concurrency']} at once: {level[key]:.2f} {unit}")
            for n, level in enumerate(levels)
            if level[key] is not None
        ]
        return Series(name, dots)

    def plot(unit: str, lines: list[Series], budget: float | None = None) -> Plot:
        values = [dot.y for line in lines for dot in line.dots]
        # A budget far above every measurement would flatten them all.
        rules = [(budget, "Budget")] if budget and budget <= 2 * max(values) else []
        x = Axis.slots([str(level["concurrency"]) for level in levels])
        y = Axis.around([0, *values, *(value for value, _ in rules)])
        return Plot(f"{unit} by concurrency", x, y, "Requests at once", unit, lines, rules)

    latency = [series("Median", "latency_p50", "s"), series("95th percentile", "latency_p95", "s")]
    if not profile or not latency[0].dots:
        return []
    return [
        plot("Seconds", latency, profile.get("latency_budget")),
        plot("Replies a second", [series("Throughput", "replies_per_second", "replies a second")]),
    ]


def rating_plot(
    record: Record, history: list[tuple[float, Point]], cut: float | None
) -> Plot | None:
    if not history or record.celo_rating is None or record.celo_interval is None:
        return None
    present = Point("", record.celo_rating, *record.celo_interval, record.num_battles)
    points = [*history[:: math.ceil(len(history) / _MOST_POINTS)], (time.time(), present)]
    start, end = points[0][0], max(points[-1][0], points[0][0] + 1)
    pattern = "%d %b" if end - start > 3 * 86400 else "%a %H:%M"
    times = [start + (end - start) * n / 3 for n in range(3)]
    ticks = [(when, moment(when).strftime(pattern)) for when in times]
    dots = [
        Dot(when, point.rating, f"{point.rating:.0f} after {counted(point.num_battles, 'battle')}")
        for when, point in points
    ]
    # The first intervals are very wide, and may run off the plot.
    values = [present.low, present.high, *(dot.y for dot in dots)]
    values += [end for _, point in points[len(points) // 4 :] for end in (point.low, point.high)]
    rules = [] if cut is None else [(cut, "Cut")]
    return Plot(
        f"The rating over time, from {dots[0].y:.0f} to {dots[-1].y:.0f}",
        Axis(start, end, [*ticks, (end, "Now")]),
        Axis.around([*values, *(value for value, _ in rules)]),
        "Time (UTC)",
        "Rating",
        [Series("Rating, with its 95% interval", dots)],
        rules,
        [(when, p.high) for when, p in points] + [(when, p.low) for when, p in reversed(points)],
    )


def hours_plot(hours: GpuHours) -> Plot | None:
    days = list(hours.by_day.items())

    def series(use: str) -> Series:
        values = ((day, getattr(each, use)) for day, each in days)
        return Series(
            use.title(), [Dot(n, v, f"{day}: {v:.2f} {use}") for n, (day, v) in enumerate(values)]
        )

    if not days:
        return None
    x, y = (
        Axis.slots([day[5:] for day, _ in days]),
        Axis.around([0, *(each.used for _, each in days)]),
    )
    return Plot(
        "GPU hours by day", x, y, "Day (UTC)", "GPU hours", [series("used"), series("busy")]
    )


def race_plots(selection: Selection) -> list[Plot]:
    """Each candidate's score after each round, and its last score by training step."""
    scored = [each for each in selection.ranking if each.score is not None]

    def dot(x: float, name: str, counts: Counts) -> Dot:
        return Dot(
            x,
            counts.score or 0,
            f"{name}: {counts.score or 0:.1%} of {counts.rows} rows",
            counts.interval,
        )

    def by_round(each: Candidate) -> Series:
        dots = [dot(n, each.source, counts) for n, counts in enumerate(each.rounds)]
        return Series(each.source.rpartition("/")[2], dots)

    if not scored:
        return []
    y, rounds = Axis.around([0, 1], "{:.0%}".format), max(len(each.rounds) for each in scored)
    x = Axis.slots([str(n + 1) for n in range(rounds)])
    plots = [Plot("Scores by round", x, y, "Round", "Score", list(map(by_round, scored)))]
    if dots := [dot(each.step, each.source, each) for each in scored if each.step is not None]:
        x, series = Axis.around([0, *(each.x for each in dots)]), [Series("Score", dots, False)]
        plots.append(Plot("Scores by training step", x, y, "Training step", "Score", series))
    return plots
