"""The home page's charts, as bars that a template draws."""

import functools
from dataclasses import dataclass
from datetime import date

from wheelfarm_master.reports.activity import DAY, Period, total


@dataclass(frozen=True)
class Bar:
    label: str
    caption: str
    value: float
    failed: float = 0
    """Drawn on top of `value`."""


@dataclass(frozen=True)
class Chart:
    title: str
    figure: str
    note: str
    bars: list[Bar]
    style: str = ",.0f"
    """The format of a bar's value."""

    @functools.cached_property
    def _top(self) -> float:
        return max(bar.value + bar.failed for bar in self.bars)

    @property
    def peak(self) -> str:
        return format(self._top, self.style)

    def height(self, value: float) -> float:
        """In hundredths of the chart. Anything above nothing can be seen."""
        return round(max(97 * value / max(self._top, 1), 1.5), 1) if value else 0


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"


def _day(day: date) -> str:
    return f"{day.day} {day:%b}"


def build_charts(periods: list[Period], queued: int) -> list[Chart]:
    is_daily = periods[1].start - periods[0].start == DAY
    span = f"last {len(periods)} {'days' if is_daily else 'hours'}"
    labelled = [(_day(each.start) + ("" if is_daily else f" {each.start:%H:%M}"), each) for each in periods]
    depths = [each.queued or 0 for each in periods]
    depths[-1] = max(depths[-1], queued)
    builds = [
        Bar(at, f"{each.built:,} built, {each.failed:,} failed", each.built, each.failed)
        for at, each in labelled
    ]
    rates = [Bar(at, _percent(each.success_rate), each.success_rate or 0) for at, each in labelled]
    queue = [Bar(at, f"{depth:,} at most", depth) for (at, _), depth in zip(labelled, depths, strict=True)]
    whole = total(periods)
    return [
        Chart("Builds", f"{whole.builds:,}", span, builds),
        Chart("Success rate", _percent(whole.success_rate), span, rates, ".0%"),
        Chart("Queue depth", f"{queued:,}", "now", queue),
    ]


def download_chart(days: dict[date, int]) -> Chart:
    bars = [Bar(_day(day), f"{count:,}", count) for day, count in days.items()]
    return Chart("Downloads", f"{sum(days.values()):,}", f"last {len(days)} days", bars)
