"""The actor-critic's last-iterate gap against each of K, n, L and J (Theorem 1).

The paper preset runs on LQR-pdrl, with one setting varied at a time. The gap is the theorem's:
the discounted cost of the stochastic policy, less the Riccati optimum. The theorem bounds it by a
sum, so a slope can match its term's only while that term is the largest.
"""

import math
from pathlib import Path

import jax
import numpy as np

from pdrl.algorithms.catalogue import make
from pdrl.analysis.sweep import sweep
from pdrl.core.module import PyTree
from pdrl.reproduce._common import band, panels, save, slope

SEEDS = 32
# For each letter, its setting and its values.
AXES = {
    "K": ("actor_steps", [1, 2, 4, 8, 16, 32, 64]),
    "n": ("rollout_steps", [16, 64, 256, 1024, 4096]),
    "L": ("critic_steps", [32, 128, 512, 2048, 8192]),
    "J": ("target_updates", [1, 2, 4, 8]),
}
# The theorem's powers of K, n and L. Its term in J is gamma ** J.
POWERS = {"K": -1.0, "n": -0.5, "L": -0.25}


def run(out: Path, quick: bool = False) -> dict[str, PyTree]:
    """Write the figure, and give for each letter its gaps, their slope and the theorem's."""
    algo, axes, seeds = make("ac", "LQR-pdrl", preset="paper"), AXES, SEEDS
    if quick:
        axes, seeds = {letter: (name, [1, 2]) for letter, (name, _) in AXES.items()}, 2
        algo = algo.replace(hidden=4, actor_hidden=(), **{name: 2 for name, _ in axes.values()})
    gaps = _gaps(algo, axes, seeds)
    rates = POWERS | {"J": math.log(algo.gamma)}
    held = ", ".join(f"{letter} = {getattr(algo, name)}" for letter, (name, _) in axes.items())
    print(f"{seeds} seeds; when not varied, {held}")
    figure, plots = panels(*(f"Last-iterate gap against {letter}" for letter in axes))
    found = {}
    for ax, (letter, (_, values)) in zip(plots, axes.items(), strict=True):
        # A power of exp(J) is a power of gamma, so one fit serves all four.
        x = np.array(values, float) if letter in POWERS else np.exp(values)
        fitted, error = slope(x, gaps[letter])
        mean, rate = gaps[letter].mean(0), rates[letter]
        against = f"log {letter}" if letter in POWERS else letter
        print(f"log gap against {against}: slope {fitted:+.3f} ± {error:.3f}; theorem {rate:+.3f}")
        band(ax, values, gaps[letter], "median, 5% to 95%")
        ax.plot(values, mean, "o", label=f"mean: slope {fitted:+.2f} ± {error:.2f}")
        ax.plot(values, mean[0] * (x / x[0]) ** rate, "k--", label=f"theorem: slope {rate:+.2f}")
        ax.set(xlabel=letter, xscale="log" if letter in POWERS else "linear", yscale="log")
        found[letter] = {
            "values": values,
            "gap": mean.tolist(),
            "slope": fitted,
            "slope_error": error,
            "theorem": rate,
        }
    plots[0].set_ylabel("discounted cost over the optimum")
    save(figure, out, "actor-critic")
    return found


def _gaps(algo: PyTree, axes: dict[str, PyTree], seeds: int) -> dict[str, np.ndarray]:
    """For each letter, an array of shape (seeds, values)."""
    env, params = algo.task.env, algo.task.params

    def gap(algo: PyTree, state: PyTree) -> jax.Array:
        def policy(key: jax.Array, obs: jax.Array) -> jax.Array:
            return algo.sample(key, state, obs)

        return env.excess_cost(params, policy, jax.random.key(0), 64, algo.gamma)

    def curve(algo: PyTree, evals: int) -> np.ndarray:
        result = sweep(algo, seeds, evals=evals, episodes=1, metrics={"gap": gap})
        return result.metrics["gap"].values

    # Step k does not depend on K, so one run passes through the last iterate of every shorter one.
    longest = max(axes["K"][1])
    by_iteration = curve(algo.replace(actor_steps=longest), longest)

    def last(name: str, value: int) -> np.ndarray:
        other = algo.replace(**{name: value})
        if name == "actor_steps" or value == getattr(algo, name):
            return by_iteration[:, other.actor_steps - 1]
        return curve(other, 1)[:, -1]

    return {
        letter: np.stack([last(name, value) for value in values], axis=1)
        for letter, (name, values) in axes.items()
    }
