"""The benchmark's results as a table and as a chart."""

import math
import os
import platform
import re
import statistics
import subprocess
from dataclasses import dataclass, field
from html import escape

OURS = "Inferrite"


@dataclass
class Result:
    """Every engine's figures for one model and thread count."""

    model: str
    threads: int
    # How far Inferrite's outputs lie from those of the format's own engine, relative to their size.
    distance: float
    # Each engine that could run the model, and its best round.
    median_ms: dict[str, float] = field(default_factory=dict)
    first_result_ms: dict[str, float] = field(default_factory=dict)
    peak_memory_bytes: dict[str, float] = field(default_factory=dict)

    def rival(self) -> str:
        """The fastest engine other than Inferrite."""
        return min((engine for engine in self.median_ms if engine != OURS), key=self.median_ms.__getitem__)

    def ratio(self) -> float:
        """How many times faster Inferrite is than the fastest other engine."""
        return self.median_ms[self.rival()] / self.median_ms[OURS]


def verdict(results: list[Result]) -> str:
    """The one-line summary that heads the table and the chart."""
    ratios = [result.ratio() for result in results]
    mean = statistics.geometric_mean(ratios)
    return f"Speed against the fastest rival: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x"


def cell(times: dict[str, float], engine: str) -> str:
    """An engine's figure, in bold if it is the best of its row."""
    if engine not in times:
        return ""
    figure = f"{times[engine]:.{3 if times[engine] < 1 else 2}f}"
    return f"**{figure}**" if times[engine] == min(times.values()) else figure


def table(results: list[Result], machine: str) -> str:
    """Markdown tables of run time, time to the first result, and memory."""
    engines = sorted({engine for result in results for engine in result.median_ms})

    def section(title: str, rows: list[tuple[Result, dict[str, float]]]) -> list[str]:
        lines = [title, "", f"| Model | Threads | {' | '.join(engines)} | Ratio |"]
        lines.append("|---|" + "--:|" * (len(engines) + 2))
        for result, times in rows:
            cells = [cell(times, engine) for engine in engines]
            ratio = min(ms for engine, ms in times.items() if engine != OURS) / times[OURS]
            lines.append(f"| {result.model} | {result.threads} | {' | '.join(cells)} | {ratio:.2f}x |")
        return [*lines, ""]

    runs = section("Milliseconds a run:", [(result, result.median_ms) for result in results])
    starts = section(
        "Milliseconds to the first result:", [(result, result.first_result_ms) for result in results]
    )
    peaks = section(
        "Megabytes at the peak, not counting Python and the engine's module:",
        [(result, {name: n / 1e6 for name, n in result.peak_memory_bytes.items()}) for result in results],
    )
    return "\n".join([f"{verdict(results)}.", "", f"{machine}.", "", *runs, *starts, *peaks])


def chart(results: list[Result], machine: str) -> str:
    """A bar for each result, from the line where Inferrite is as fast as the fastest other engine."""
    width, left, right, top, bar, gap = 820, 300, 670, 84, 15, 9
    logs = [math.log2(result.ratio()) for result in results]
    low, high = min(-0.25, *logs), max(0.5, *logs)

    def x(log: float) -> float:
        return round(left + (right - left) * (log - low) / (high - low), 1)

    def text(at: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{at}" y="{y}" {style}>{escape(words)}</text>'

    marks, y = [], top
    for index, (result, log) in enumerate(zip(results, logs, strict=True)):
        if not index or result.model != results[index - 1].model:
            y += gap
            marks.append(text(16, y + 11, result.model, 'fill="#1c2230"'))
        marks.append(
            text(
                left - 24, y + 11, f"{result.threads} thread{'s' * (result.threads > 1)}", 'text-anchor="end"'
            )
        )
        colour = "#2f6fdb" if log >= 0 else "#d1453b"
        length = max(1, round(abs(x(log) - x(0)), 1))
        marks.append(
            f'<rect x="{x(min(log, 0))}" y="{y}" width="{length}" height="{bar - 2}" fill="{colour}"/>'
        )
        marks.append(text(x(max(log, 0)) + 6, y + 11, f"{result.ratio():.2f}x {result.rival()}"))
        y += bar
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {y + 20}"',
            'font-family="sans-serif" font-size="12" fill="#5b6474">',
            '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
            text(16, 28, verdict(results), 'font-size="15" font-weight="bold" fill="#1c2230"'),
            text(16, 48, machine, 'font-size="11"'),
            text(x(0) - 6, top - 4, "← slower", 'text-anchor="end"'),
            text(x(0) + 6, top - 4, "faster → (logarithmic)"),
            *marks,
            f'<path d="M{x(0)} {top - 14}V{y + 4}" stroke="#1c2230"/>',
            "</svg>\n",
        ]
    )


def processors() -> str:
    """This machine's CPUs, for a report."""
    names = re.findall(r"Model name:\s*(.+)", subprocess.getoutput("LC_ALL=C lscpu")) or [platform.machine()]
    return f"{' and '.join(names)}, {os.cpu_count()} CPUs"
