"""The geometry of plots. Places are percentages, so a plot stretches and its text does not."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

Tick = tuple[float, str]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[Tick]

    @classmethod
    def around(
        cls, values: Iterable[float], label: Callable[[float], str] = "{:g}".format, steps: int = 4
    ) -> "Axis":
        """From one round number to another, with about `steps` steps between them."""
        found = list(values)
        low, high = min(found), max(found)
        rough = (high - low or abs(high) or 1) / steps
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(n * power for n in (1, 2, 5, 10) if n * power >= rough * 0.8)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        ticks = [(n * step, label(n * step)) for n in range(first, last + 1)]
        return cls(first * step, last * step, ticks)

    @classmethod
    def slots(cls, labels: Sequence[str]) -> "Axis":
        """For the values 0, 1, 2 and so on, of which at most eight are labelled."""
        ticks = list(enumerate(labels))[:: math.ceil(len(labels) / 8)]
        return cls(-0.5, len(labels) - 0.5, ticks)

    def at(self, value: float) -> float:
        """A value beyond the axis is put at its end."""
        return round(min(max((value - self.low) / (self.high - self.low), 0), 1) * 100, 2)


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    note: str
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    name: str
    dots: list[Dot]
    is_joined: bool = True


@dataclass(frozen=True)
class Plot:
    # What a screen reader says in its place.
    summary: str
    x: Axis
    y: Axis
    x_label: str
    y_label: str
    series: list[Series]
    # Horizontal lines, each with its name.
    rules: list[Tick] = field(default_factory=list)
    # The corners of a shaded area.
    band: list[tuple[float, float]] = field(default_factory=list)

    def up(self, value: float) -> float:
        return round(100 - self.y.at(value), 2)

    def outline(self, corners: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x.at(x)},{self.up(y)}" for x, y in corners)

    def line(self, series: Series) -> str:
        return self.outline((dot.x, dot.y) for dot in series.dots)
