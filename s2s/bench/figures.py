"""Percentiles, and their chart."""

import math
from collections.abc import Iterable, Mapping

Percentiles = dict[str, float]

_RANKS = {"p50_ms": 0.5, "p95_ms": 0.95}
_BAR_WIDTH = 40


def percentiles(seconds: Iterable[float], digits: int | None = None) -> Percentiles:
    """By nearest rank. Empty if there are no times."""
    times = sorted(seconds)
    return {
        name: round(times[math.ceil(rank * len(times)) - 1] * 1000, digits)
        for name, rank in _RANKS.items()
        if times
    }


def bars(rows: Mapping[str, Percentiles]) -> list[str]:
    """A bar for each row: solid up to its median, and shaded on to its 95th percentile."""
    timed = {label: row for label, row in rows.items() if row}
    scale = _BAR_WIDTH / max([1, *(row["p95_ms"] for row in timed.values())])
    lines = [f"{'ms':15}{'p50':>6}{'p95':>8}"]
    for label, row in timed.items():
        bar = ("█" * round(row["p50_ms"] * scale)).ljust(round(row["p95_ms"] * scale), "░")
        lines.append(f"{label:15}{row['p50_ms']:6}{row['p95_ms']:8}  {bar}".rstrip())
    return lines
