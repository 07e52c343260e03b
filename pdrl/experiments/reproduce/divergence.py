"""TD diverges on Baird's problem and the spiral, and the saddle point converges."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pdrl import exact
from pdrl.core.operators import Optimality
from pdrl.experiments.reproduce._common import band, panels, save, train
from pdrl.learners.saddle_point import SaddlePoint
from pdrl.learners.td import TD
from pdrl.networks.linear import Tabular

# Each problem's gamma, step size and dual step size. With one action, all operators are the same.
PROBLEMS = {"Baird": (0.99, 0.01, 0.1), "Spiral": (0.9, 0.01, 0.5)}
OVERFLOW = 1e30


def run(out: Path, quick: bool = False) -> dict[str, Any]:
    seeds, steps = (8, 1000) if quick else (256, 5000)
    updates = np.unique(np.geomspace(1, steps, 80).round().astype(int))
    figure, axes = panels(*(f"{name}, {seeds} seeds" for name in PROBLEMS))
    results: dict[str, Any] = {}
    for ax, name in zip(axes, PROBLEMS, strict=True):
        for colour, (label, curves) in zip(("C3", "C0"), _runs(name, seeds, updates), strict=True):
            for style, (measure, runs) in zip(("-", "--"), curves.items(), strict=True):
                runs = np.where(np.isfinite(runs), runs, np.inf)
                shown = np.minimum(runs, OVERFLOW)
                band(ax, updates, shown, f"{label}: {measure}", color=colour, ls=style)
                low, middle, high = np.sort(runs[:, -1])[[0, seeds // 2, -1]].tolist()
                results[f"{name}/{label}/{measure}"] = {"median": middle, "min": low, "max": high}
                print(f"{name:7}{label:13}RMS {measure:12}{middle:9.3g}  ({low:.3g} to {high:.3g})")
        ax.set(xlabel="updates", ylabel="root mean square", xscale="log", yscale="log")
    axes[1].set_ylim(0.1, 1e5)
    save(figure, out, "divergence")
    return results


def _runs(name: str, seeds: int, updates: np.ndarray) -> Iterator[tuple[str, Any]]:
    """Each learner's curves, with shape (seeds, updates)."""
    gamma, rate, dual_rate = PROBLEMS[name]
    mdp, primal = exact.as_mdp(f"{name}-pdrl"), exact.classic_network(f"{name}-pdrl")
    sampler, operator, dual = exact.Sampler(mdp, gamma), Optimality(), Tabular(mdp.num_states, 1)

    @jax.jit
    @jax.vmap
    @jax.vmap
    def measure(q: Any) -> tuple[jax.Array, jax.Array]:
        residual = exact.bellman_residual(mdp, gamma, operator, q)
        return exact.value_error(mdp, gamma, operator, q), jnp.sqrt(residual)

    learners: dict[str, Any] = {
        "TD": (TD(operator, rate), [primal]),
        "saddle point": (SaddlePoint(operator, rate, dual_rate), [primal, dual]),
    }
    size = {"seeds": seeds, "steps": updates[-1], "batch_size": 8, "points": updates[-1]}
    for label, (learner, networks) in learners.items():
        path = train(learner, networks, sampler, lambda state: state.primal, **size)
        curves = measure(jax.tree.map(lambda x: x[:, updates - 1], path))
        yield label, dict(zip(("value error", "residual"), curves, strict=True))
