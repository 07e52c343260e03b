"""Theorem 4.3: the dual tracks its optimum as the ratio of the step sizes falls."""

from pathlib import Path

import numpy as np

from pdrl import exact
from pdrl.algorithms.catalogue import make
from pdrl.analysis.sweep import sweep
from pdrl.core.module import PyTree
from pdrl.reproduce._common import band, panels, save

# The primal's step size is the preset's throughout, so only the dual's speed changes.
RATIOS = (200.0, 20.0, 2.0, 0.2)
BATCH = 8
CURVES = {
    "dual_error": "dual's distance from its optimum",
    "exact_residual_grad_norm": "length of the gradient of J",
    "relative_error": "largest error in Q / largest value",
}


def run(out: Path, quick: bool = False) -> dict[str, PyTree]:
    seeds, updates = (2, 2000) if quick else (256, 8000)
    # Each update sees fresh, independent draws. The dual is a table, so its optimum is Q - TQ.
    algo = make(
        "pd-q",
        exact.iid(exact.garnet(0, states=6, actions=2, branching=3)).env,
        preset="theory",
        num_envs=BATCH,
        buffer_size=0,
        total_steps=BATCH * updates,
    )
    metrics = sweep(algo, seeds, {"lr_ratio": RATIOS}, evals=16, episodes=1).metrics
    figure, axes = panels(*CURVES.values())
    results: dict[str, PyTree] = {"lr_ratio": list(RATIOS)}
    print(f"medians of {seeds} seeds after {updates:,} updates")
    print(f"{'first alpha / beta':26}" + "".join(f"{ratio:10g}" for ratio in RATIOS))
    for ax, name in zip(axes, CURVES, strict=True):
        curves = metrics[name].transpose("lr_ratio", "seed", "step").values
        for ratio, runs in zip(RATIOS, curves, strict=True):
            band(ax, metrics["step"].values / BATCH, runs, rf"$\alpha_0 / \beta_0$ = {ratio:g}")
        ax.set(xlabel=f"updates ({seeds} seeds)", yscale="log")
        results[name] = np.median(curves[..., -1], axis=1).tolist()
        print(f"{name:26}" + "".join(f"{value:10.3g}" for value in results[name]))
    save(figure, out, "two-timescales")
    return results
