"""Squaring the sampled TD error is biased, and the saddle point is not."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from pdrl import exact
from pdrl.core.module import PyTree
from pdrl.core.operators import Optimality
from pdrl.core.schedules import LinearDecay
from pdrl.learners.residual_gradient import ResidualGradient
from pdrl.learners.saddle_point import SaddlePoint
from pdrl.networks.linear import Tabular
from pdrl.reproduce._common import band, panels, save, train

POINTS = 50


def run(out: Path, quick: bool = False) -> dict[str, PyTree]:
    seeds, steps = (8, 1000) if quick else (256, 3000)
    decay, operator = LinearDecay(steps), Optimality()
    saddle = SaddlePoint(operator, 0.05, 0.25, primal_schedule=decay, dual_schedule=decay)
    naive = ResidualGradient(operator, 0.05, schedule=decay)
    table, blind = Tabular(4, 1), exact.classic_network("APresplit-pdrl")
    problems: dict[str, dict[str, PyTree]] = {
        "ASplit": {
            "naive residual gradient": (naive, [table]),
            "saddle point": (saddle, [table] * 2),
        },
        "APresplit": {
            "dual tells A1 from A2": (saddle, [blind, Tabular(5, 1)]),
            "dual does not": (saddle, [blind] * 2),
        },
    }
    figure, axes = panels(*(f"{name}, {seeds} seeds" for name in problems))
    updates = np.arange(1, POINTS + 1) * steps // POINTS
    size = {"seeds": seeds, "steps": steps, "batch_size": 8, "points": POINTS}
    results = {}
    for ax, (name, learners) in zip(axes, problems.items(), strict=True):
        sampler = exact.Sampler(f"{name}-pdrl", 1.0)
        states = jnp.array([0, 1, 2] if name == "ASplit" else [0, 2, 3])

        def measure(state: PyTree, states: jax.Array = states) -> jax.Array:
            return jax.vmap(state.primal)(states)[:, 0]

        for colour, (label, (learner, networks)) in zip(
            ("C3", "C0"), learners.items(), strict=True
        ):
            values = np.asarray(train(learner, networks, sampler, measure, **size))
            band(ax, updates, values[..., 1], f"{label}: B", color=colour)
            band(ax, updates, values[..., 2], f"{label}: C", color=colour, ls="--")
            mean, spread = values[:, -1].mean(0), values[:, -1].std(0).max()
            results[f"{name}/{label}"] = mean.tolist()
            shown = ", ".join(f"{value:.3f}" for value in mean)
            print(f"{name:10}{label:25}(A, B, C) = ({shown}), sd over seeds at most {spread:.3f}")
        ax.set(xlabel="updates", ylabel="value (truth: B = 1, C = 0)", yticks=np.linspace(0, 1, 5))
    save(figure, out, "double-sampling")
    return results
