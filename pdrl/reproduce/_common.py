"""What the experiments share: training many seeds of a learner, fitting a rate, and figures."""

from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdrl.core.module import PyTree
from pdrl.exact import Sampler


def train(
    learner: PyTree,
    networks: Sequence[PyTree],
    sampler: Sampler,
    measure: Callable[[PyTree], PyTree],
    *,
    seeds: int,
    steps: int,
    batch_size: int,
    points: int = 1,
) -> PyTree:
    """`measure(state)` after each of `points` equal intervals, with shape (seeds, points, ...)."""

    def update(state: PyTree, keys: jax.Array) -> tuple[PyTree, None]:
        return learner.step(keys[0], state, sampler(keys[1], batch_size))[0], None

    def interval(state: PyTree, key: jax.Array) -> tuple[PyTree, PyTree]:
        state, _ = jax.lax.scan(update, state, jax.random.split(key, (steps // points, 2)))
        return state, measure(state)

    def one(seed: jax.Array) -> PyTree:
        keys = jax.random.split(jax.random.key(seed), points)
        return jax.lax.scan(interval, learner.init(*networks), keys)[1]

    return jax.jit(jax.vmap(one))(jnp.arange(seeds))


def panels(*titles: str) -> tuple[Figure, list[Axes]]:
    """A row of titled axes."""
    figure = Figure(figsize=(4.4 * len(titles), 3.6), layout="constrained")
    axes = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize=10)
        ax.grid(alpha=0.25)
    return figure, axes


def band(ax: Axes, x: npt.ArrayLike, runs: npt.ArrayLike, label: str, **style: PyTree) -> None:
    """The median of `runs`, whose first axis is the seed, in a band from its 5% to 95% points."""
    low, middle, high = np.quantile(np.asarray(runs, float), [0.05, 0.5, 0.95], axis=0)
    (line,) = ax.plot(x, middle, label=label, **style)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def slope(x: npt.ArrayLike, runs: npt.ArrayLike) -> tuple[float, float]:
    """The log-log slope of the mean of `runs` (seeds, len(x)), and its bootstrap standard error."""
    runs = np.asarray(runs, float)
    draws = np.random.default_rng(0).integers(len(runs), size=(500, len(runs)))
    means = np.vstack([runs.mean(0), runs[draws].mean(1)])
    slopes = np.polyfit(np.log(np.asarray(x)), np.log(means.T), 1)[0]
    return float(slopes[0]), float(slopes[1:].std())


def save(figure: Figure, out: Path, name: str) -> None:
    """Write `out/name.png`, with a legend on each panel that has labels."""
    for ax in figure.axes:
        if ax.get_legend_handles_labels()[1]:
            ax.legend(fontsize=8)
    figure.savefig(out / f"{name}.png", dpi=110)
    print(f"wrote {out / f'{name}.png'}")
