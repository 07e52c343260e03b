"""Figure 1 of the saddle-point paper, and a heat map over both step sizes."""

import warnings
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdrl.algorithms.catalogue import make
from pdrl.analysis.result import Result
from pdrl.analysis.sweep import sweep
from pdrl.core.module import PyTree
from pdrl.reproduce._common import save

# The paper's CartPole-v0 is CartPole-v1 cut at 200 steps.
CARTPOLE: dict[str, PyTree] = {"env": "CartPole-v1", "max_steps_in_episode": 200}
TASKS: dict[str, tuple[dict[str, PyTree], int]] = {
    "(a) CartPole": (CARTPOLE, 32),
    "(b) MountainCar": ({"env": "MountainCar-v0"}, 6),
    "(c) Pendulum": ({"env": "Pendulum-v1"}, 6),
}
CASES = {"I": (1e-2, 1e-4), "II": (1e-4, 1e-4), "III": (1e-4, 1e-2)}
RATES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
MAP_SEEDS = 8
QUARTILE = 0.6745  # of a standard normal


def run(out: Path, quick: bool = False) -> dict[str, PyTree]:
    short: dict[str, PyTree] = {"total_steps": 1000, "batch_size": 32} if quick else {}

    def trained(algos: PyTree, seeds: int, evals: int = 20, **axes: PyTree) -> Result:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* runs diverged")  # The map shows which.
            sizes = (2, 4) if quick else (seeds, (1, 100))
            return sweep(algos, sizes[0], evals=evals, episodes=sizes[1], **axes)

    figure = Figure(figsize=(13.5, 7.4), layout="constrained")
    axes = iter(figure.subplots(2, 3).flat)
    results: dict[str, PyTree] = {}
    for title, (task, seeds) in TASKS.items():
        algos = [make(name, preset="paper", **task, **short) for name in ("pd-q", "dqn")]
        metrics = trained(algos, seeds).metrics
        runs = {algo.name: metrics.sel(algorithm=algo.name) for algo in algos}
        results[title] = _curves(next(axes), title, runs)

    # Even the quick form trains these for long enough that the best step sizes learn.
    algo = make("pd-q", preset="paper", **CARTPOLE, **({"total_steps": 5000} if quick else {}))
    points = [{"primal_lr": alpha, "dual_lr": beta} for alpha, beta in CASES.values()]
    metrics = trained(algo, 32, points=points).metrics
    runs = {
        f"{case}: alpha {alpha:g}, beta {beta:g}": metrics.isel(point=i)
        for i, (case, (alpha, beta)) in enumerate(CASES.items())
    }
    results["(d) CartPole"] = _curves(next(axes), "(d) CartPole", runs)

    for optimizer in ("adam", "sgd"):
        grid = {"primal_lr": RATES, "dual_lr": RATES}
        result = trained(algo.replace(optimizer=optimizer), MAP_SEEDS, evals=1, grid=grid)
        ax = result.plot_heat_map("dual_lr", "primal_lr", ax=next(axes))
        ax.set_title(f"CartPole with {optimizer}", fontsize=10)
        table = result.summary()["iqm"].to_pandas()
        print(f"{optimizer}: interquartile mean of the final greedy return\n{table.round()}")
        results[optimizer] = table.values.tolist()
    save(figure, out, "figure1")
    return results


def _curves(ax: Axes, title: str, runs: dict[str, xr.Dataset]) -> dict[str, PyTree]:
    """As in the paper: the mean return during training, with a 50% confidence interval."""
    figures = {}
    for label, metrics in runs.items():
        curve, final = metrics["train_return"], metrics["final_return"]
        mean, margin = curve.mean("seed"), QUARTILE * _standard_error(curve)
        (line,) = ax.plot(curve["step"], mean, label=label)
        ax.fill_between(curve["step"], mean - margin, mean + margin, fc=line.get_color(), alpha=0.2)
        scores = {"training": curve.mean("step"), "last": curve.isel(step=-1), "greedy": final}
        figures[label] = {
            n: (float(x.mean()), float(_standard_error(x))) for n, x in scores.items()
        }
        text = "  ".join(f"{n} {x:.1f} +- {error:.1f}" for n, (x, error) in figures[label].items())
        print(f"{title:16} {label:32} {text}", flush=True)
    ax.set(xlabel=f"steps ({final.size} seeds)", ylabel="return during training")
    ax.set_title(title, fontsize=10)
    ax.grid(alpha=0.25)
    return figures


def _standard_error(scores: xr.DataArray) -> xr.DataArray:
    return scores.std("seed", ddof=1) / np.sqrt(scores.sizes["seed"])
