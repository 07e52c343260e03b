"""The table and the pictures that sum up one sweep, or several side by side."""

import io
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pdrl.analysis import plots, statistics
from pdrl.sweeps import labels, storage
from pdrl.sweeps.folder import as_path
from pdrl.sweeps.printing import printable

MAX_ROWS = 24
MAX_CURVES = 10
COLUMNS = ("runs", "diverged", "solved", "mean", "median", "iqm")
# Text that a spreadsheet would run: it starts like a formula, and is not just a negative number.
FORMULA = re.compile(r"\s*(?!-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$)[=+@-]")

Row = dict[str, Any]  # A point's labels and statistics, by column.


class Report:
    """One metric of one sweep."""

    def __init__(
        self, metrics: xr.Dataset, metric: str | None = None, minimise: bool | None = None
    ) -> None:
        self.metrics, self.title = metrics, str(metrics.attrs.get("title", "a sweep"))
        self.metric = statistics.chosen_metric(metrics, metric, "--metric")
        how = "--minimise or --maximise"
        self.minimise = statistics.lower_is_better(self.metric, minimise, how)
        self.curves = statistics.curves(metrics, self.metric, self.minimise)
        self.scores = statistics.final(metrics, self.metric, self.minimise)
        self.summary = statistics.summary(metrics, self.metric, self.minimise)
        self.dims = list(self.summary["runs"].dims)
        cells = np.ndindex(self.summary["runs"].shape)
        self.points = [dict(zip(self.dims, cell, strict=True)) for cell in cells]
        self.ranked = statistics.ranking(self.scores, "iqm", self.minimise)

    @property
    def heading(self) -> str:
        """What is reported, and which way is better."""
        better = "lower" if self.minimise else "higher"
        return printable(f"{self.title}: final {self.metric} ({better} is better)")

    def leading(self, count: int) -> list[statistics.Position]:
        """All the points if there are at most `count`, or else the best."""
        rest = [point for point in self.points if point not in self.ranked[:count]]
        return self.points if len(self.points) <= count else (self.ranked[:count] + rest)[:count]

    def rows(self, points: list[statistics.Position]) -> list[Row]:
        """The settings and statistics of some points."""
        return [
            statistics.settings_at(self.summary, point)
            | {str(name): x.variable[point].values.item() for name, x in self.summary.items()}
            for point in points
        ]

    def notes(self, shown: int) -> list[str]:
        """What a table of this many rows leaves unsaid."""
        finished, diverged = (int(self.metrics[name].sum()) for name in ("finished", "diverged"))
        runs, notes = self.metrics["finished"].size, []
        if len(self.points) > shown:
            notes.append(f"These are the best {shown} of {len(self.points)} points.")
        if finished < runs:
            notes.append(f"Unfinished: {finished} of {runs} runs have ended.")
        if diverged:
            notes.append(f"{diverged} of {runs} runs diverged, and count as failures.")
        complete = self.scores.notnull().all("seed").sum()
        if complete > 1 and self.scores.sizes["seed"] > 1:
            best = statistics.best(self.scores, "iqm", self.minimise)
            notes.append(
                f"Best on the first half of the seeds: {labels.caption(best.settings)}. "
                f"Its iqm on the second half is {_interval(*best.score)}."
            )
        return notes

    def draw_curves(self, ax: Axes, count: int = MAX_CURVES, name: str = "") -> None:
        """The learning curves of the leading points."""
        for point in self.leading(count):
            plots.curves(
                self.curves.isel(point), "iqm", ax, self.metrics.attrs.get("step_unit"), name
            )

    def write(self, folder: Path, prefix: str = "") -> list[Path]:
        """Write the table as CSV, and the plots that suit the sweep's axes."""
        best = f": the best {MAX_CURVES} points" * (len(self.points) > MAX_CURVES)
        paths = [
            _csv(folder / f"{prefix}summary.csv", self.rows(self.points)),
            _picture(folder / f"{prefix}curves.png", self.draw_curves, self.title + best),
        ]
        axes = [str(dim) for dim in self.dims if self.summary.sizes[dim] > 1 and self.ranked]
        for axis, name in zip(axes, _file_names(axes), strict=True):
            paths.append(self._section(folder / f"{prefix}sensitivity-{name}.png", [axis]))
        if len(axes) > 1:
            paths.append(self._section(folder / f"{prefix}heat-map.png", axes[-2:]))
        return paths

    def _section(self, path: Path, axes: list[str]) -> Path:
        """A plot along one or two axes, with the others at the best point."""
        free = [*axes, "algorithm"] if len(axes) == 1 else axes
        fixed = {dim: index for dim, index in self.ranked[0].items() if dim not in free}
        scores = self.scores.isel(fixed)
        if len(axes) == 1:
            return _picture(
                path, lambda ax: plots.sensitivity(scores, axes[0], "iqm", ax), self.title
            )
        others = labels.caption(statistics.settings_at(self.scores, fixed))
        x, y = axes
        return _picture(
            path, lambda ax: plots.heat_map(scores, x, y, "iqm", ax), self.title, others
        )


def show(reports: Mapping[str, Report], console: Console) -> None:
    """Print one table for all the reports, by name, and their notes."""
    reports, count = _shortly_named(reports), max(MAX_ROWS // len(reports), 1)
    rows = _rows(reports, count)
    named = dict.fromkeys(name for row in rows for name in row)
    settings = [n for n in named if n.removesuffix("_low").removesuffix("_high") not in COLUMNS]
    wanted = {
        "diverged": any(row["diverged"] for row in rows),
        "solved": any(row.get("solved", np.nan) >= 0 for row in rows),
    }
    columns = [name for name in COLUMNS if wanted.get(name, True)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for name in [*settings, *columns]:
        heading = Text("iqm [95% interval]" if name == "iqm" else printable(name))
        table.add_column(heading, justify="left" if name in settings else "right")
    cells = [labels.texts([row.get(name, "") for row in rows]) for name in settings]
    for row, *own in zip(rows, *cells, strict=True):
        table.add_row(*map(Text, [*own, *(_cell(name, row) for name in columns)]))
    titles = (report.heading for report in reports.values())
    console.width = 1000  # A number that is folded or cut is worse than a long line.
    console.print(Text("\n".join(dict.fromkeys(titles)) + "\n", "bold"))
    console.print(table)
    console.print()
    for name, report in reports.items():
        for note in report.notes(count):
            console.print(Text(printable(f"{name}: {note}" if len(reports) > 1 else note)))


def write(reports: Mapping[str, Report], out: str | None) -> dict[Path, list[str]]:
    """Write each report in its own folder, which is its name, or all in `out`. List the files."""
    folders = [as_path(name if out is None else out) for name in reports]
    folders[0].mkdir(parents=True, exist_ok=True)
    paths, several = [], len(reports) > 1
    for i, (folder, report) in enumerate(zip(folders, reports.values(), strict=True), 1):
        paths += report.write(folder, f"{i}-" if several and out else "")
    paths += _compare(reports, folders[0]) if several else []
    return {folder: [p.name for p in paths if p.parent == folder] for folder in folders}


def _compare(reports: Mapping[str, Report], folder: Path) -> list[Path]:
    def draw(ax: Axes) -> None:
        for name, report in _shortly_named(reports).items():
            report.draw_curves(ax, max(MAX_CURVES // len(reports), 1), name)
        metrics = ", ".join(dict.fromkeys(report.metric for report in reports.values()))
        ax.set_ylabel(plots.literal(f"{metrics} (interquartile mean)"))

    title = "; ".join(dict.fromkeys(report.title for report in reports.values()))
    table = _csv(folder / "comparison.csv", _rows(reports, None))
    return [table, _picture(folder / "comparison.png", draw, title)]


def _shortly_named(reports: Mapping[str, Report]) -> Mapping[str, Report]:
    """The reports by the last part of their folders' names, if that tells them apart."""
    short = {as_path(name).name: report for name, report in reports.items()}
    return short if len(short) == len(reports) else reports


def _rows(reports: Mapping[str, Report], count: int | None) -> list[Row]:
    return [
        ({"sweep": name} if len(reports) > 1 else {}) | row
        for name, report in reports.items()
        for row in report.rows(report.leading(count) if count else report.points)
    ]


def _cell(column: str, row: Row) -> str:
    value = row.get(column, np.nan)
    if column == "iqm":
        return _interval(value, row["iqm_low"], row["iqm_high"])
    if column == "solved" and not np.isnan(value):
        return f"{value:.0%}"
    return str(value) if isinstance(value, int) else _number(value)


def _interval(value: float, low: float, high: float) -> str:
    bare = np.isnan(low) or np.isinf(value)
    return _number(value) + ("" if bare else f" [{_number(low)}, {_number(high)}]")


def _number(value: float) -> str:
    if not np.isfinite(value):
        return "-" if np.isnan(value) else "failed"
    return f"{value:.1f}" if 10 <= abs(value) < 1e6 else f"{value:.3g}"


def _file_names(axes: list[str]) -> list[str]:
    """Names for these axes that cannot lead out of the folder, and differ from each other."""
    names = [re.sub(r"[^\w.-]", "_", axis)[:50] for axis in axes]
    distinct = len({name.lower() for name in names}) == len(names)
    return names if distinct else [f"{i}-{name}" for i, name in enumerate(names, 1)]


def _csv(path: Path, rows: list[Row]) -> Path:
    table = pd.DataFrame([{_escaped(name): _escaped(x) for name, x in row.items()} for row in rows])
    storage.write_bytes(path, table.to_csv(index=False).encode())
    return path


def _escaped(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return "'" + text if FORMULA.match(text) else text


def _picture(path: Path, draw: Callable[[Axes], object], *title: str) -> Path:
    figure, image = Figure((7, 5), dpi=120, layout="constrained"), io.BytesIO()
    ax = figure.subplots()
    draw(ax)
    plots.set_title(ax, *title)
    figure.savefig(image, format="png")
    storage.write_bytes(path, image.getbuffer())
    return path
