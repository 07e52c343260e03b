"""Plots of scores over seeds. Each draws on matplotlib axes and returns them.

A statistic that failed runs make infinite is marked with a cross, so it never just goes missing.
"""

from collections.abc import Hashable, Iterator

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from pdrl.analysis import statistics
from pdrl.core.settings import unknown
from pdrl.sweeps import labels
from pdrl.sweeps.printing import printable

NAMES = {"iqm": "interquartile mean"}
MAX_ANNOTATED = 100
MAX_TICKS = 16


def curves(
    scores: xr.DataArray, statistic: str, ax: Axes | None, unit: str | None, name: str = ""
) -> Axes:
    """A line against steps for each point, in a band that is its 95% interval."""
    ax = _axes(ax)
    for caption, line in _lines(scores, "step"):
        line = line.dropna("step", how="all")
        _band(ax, line["step"].values, line, statistic, ", ".join(filter(None, [name, caption])))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _finish(ax, unit or "environment steps", _quantity(scores, statistic))


def sensitivity(scores: xr.DataArray, setting: str, statistic: str, ax: Axes | None) -> Axes:
    """Final scores against one setting, with a line for each combination of the others."""
    dim = _dimension(scores, setting)
    numeric = scores[setting].dtype.kind in "iuf"
    scores = scores.sortby(setting) if numeric else scores
    values, ax = scores[setting].values, _axes(ax)
    for caption, line in _lines(scores, dim):
        _band(ax, values if numeric else np.arange(len(values)), line, statistic, caption, numeric)
    if not numeric:
        ax.set_xticks(range(len(values)), list(map(literal, labels.texts(values))))
        ax.set_xlim(-0.5, len(values) - 0.5)
    elif values[0] > 0 and values[-1] >= 10 * values[0]:
        ax.set_xscale("log")
    return _finish(ax, setting, _quantity(scores, statistic))


def heat_map(scores: xr.DataArray, x: str, y: str, statistic: str, ax: Axes | None) -> Axes:
    """Final scores over two settings."""
    dims = [_dimension(scores, y), _dimension(scores, x)]
    others = [str(dim) for dim in scores.dims if dim not in (*dims, "seed")]
    if dims[0] == dims[1]:
        raise ValueError(f"a heat map needs two axes of a grid; {x} and {y} are on one")
    if unchosen := [dim for dim in others if scores.sizes[dim] > 1]:
        raise ValueError(f"a heat map has two axes, so choose a value of {', '.join(unchosen)}")
    scores = scores.squeeze(others).sortby([n for n in (x, y) if scores[n].dtype.kind in "iuf"])
    values = statistics.point_estimate(scores, statistic).transpose(*dims).values
    ax = _axes(ax)
    image = ax.imshow(np.ma.masked_invalid(values), origin="lower", aspect="auto")
    ax.set_facecolor("0.85")
    ax.figure.colorbar(image, ax=ax, label=literal(_quantity(scores, statistic)))
    for (row, column), value in np.ndenumerate(values):
        if np.isinf(value):
            ax.plot(column, row, "x", color="tab:red")
        elif values.size <= MAX_ANNOTATED and not np.isnan(value):
            colour = "black" if np.asarray(image.norm(value), float) > 0.6 else "white"
            ax.text(column, row, f"{value:.3g}", color=colour, size=8, ha="center", va="center")
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        ticks = [literal(text) for text in labels.texts(scores[name].values)]
        every = -(-len(ticks) // MAX_TICKS)
        axis.set_ticks(range(0, len(ticks), every), ticks[::every])
    ax.tick_params("x", labelrotation=90 if values.shape[1] > 6 else 0)
    ax.set(xlabel=literal(x), ylabel=literal(y))
    return ax


def set_title(ax: Axes, *lines: str) -> None:
    """Title the axes with text that may be the user's."""
    ax.set_title("\n".join(map(literal, filter(None, lines))), wrap=True)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # Importing it picks a display, so it is done only here.

    return plt.subplots(layout="constrained")[1]


def _dimension(scores: xr.DataArray, setting: str) -> Hashable:
    known = [str(name) for name, x in scores.coords.items() if x.ndim == 1 and name != "seed"]
    if setting not in known:
        raise ValueError(unknown("axis", setting, known))
    return scores[setting].dims[0]


def _lines(scores: xr.DataArray, along: Hashable) -> Iterator[tuple[str, xr.DataArray]]:
    """The scores at each combination of the other axes, with a caption."""
    dims = [dim for dim in scores.dims if dim not in ("seed", along)]
    for cell in np.ndindex(*(scores.sizes[dim] for dim in dims)):
        position = dict(zip(dims, cell, strict=True))
        yield labels.caption(statistics.settings_at(scores, position)), scores.isel(position)


def _band(
    ax: Axes, x: np.ndarray, scores: xr.DataArray, statistic: str, caption: str, joined: bool = True
) -> None:
    if not scores.count():
        return
    value, low, high = (part.values for part in statistics.estimate(scores, statistic).values())
    failures = abs(scores) == np.inf
    failures = failures.any("step") if "step" in scores.dims else failures
    if failures.any():
        caption = f"{caption} ({int(failures.sum())} of {failures.size} runs failed)".strip()
    # The leading space keeps matplotlib from hiding a label that starts with an underscore.
    label = " " + literal(caption) if caption else None
    shown = np.where(np.isfinite(value), value, np.nan)
    (line,) = ax.plot(x, shown, "o-" if joined else "o", markersize=3 if joined else 6, label=label)
    colour = line.get_color()
    # An interval that failures leave open runs to the worst score that there is.
    finite = scores.values[np.isfinite(scores.values)]
    if finite.size:
        low, high = (np.clip(end, finite.min(), finite.max()) + 0 * shown for end in (low, high))
        if joined:
            ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        else:
            ax.vlines(x, low, high, color=colour)
    if (failed := np.isinf(value)).any():
        edge = np.where(value[failed] < 0, 0.02, 0.98)
        ax.plot(x[failed], edge, "x", color=colour, transform=ax.get_xaxis_transform())


def _quantity(scores: xr.DataArray, statistic: str) -> str:
    seeds = scores.sizes["seed"]
    how = f"{NAMES.get(statistic, statistic)} of {seeds} seeds" if seeds > 1 else "one seed"
    return f"{scores.name} ({how})"


def _finish(ax: Axes, x: str, y: str) -> Axes:
    ax.set(xlabel=literal(x), ylabel=literal(y))
    ax.grid(alpha=0.3)
    captions = ax.get_legend_handles_labels()[1]
    if len(captions) > 4:  # A legend this long would hide the curves.
        columns = 1 + (max(map(len, captions)) < 50)
        ax.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=columns)
    elif captions:
        ax.legend(fontsize="small")
    return ax


def literal(text: object) -> str:
    """`text`, safe from being read as mathematics."""
    return printable(str(text)).replace("$", r"\$")
