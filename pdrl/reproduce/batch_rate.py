"""Theorem C.1: how the kernel estimator's error falls with the number of transitions."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from pdrl import exact
from pdrl.core.module import PyTree
from pdrl.core.operators import Evaluation, Operator, Optimality, Soft
from pdrl.exact.values import as_mdp
from pdrl.learners.kernel import KernelEstimator
from pdrl.reproduce._common import band, panels, save, slope

TASK, GAMMA = "Ring-pdrl", 0.9
ORDERS = (0.5, 1.5)


def run(out: Path, quick: bool = False) -> dict[str, PyTree]:
    seeds, sizes = (4, (32, 128)) if quick else (32, (64, 128, 256, 512, 1024))
    operators: dict[str, Operator] = {
        "Q-learning": Optimality(),
        "policy evaluation": Evaluation(lambda obs: jnp.array([0.25, 0.75])),
        "soft Q-learning": Soft(0.5),
    }
    operators = {"Q-learning": Optimality()} if quick else operators
    figure, axes = panels(*(f"{name}, {seeds} seeds" for name in operators))
    results = {}
    for ax, (name, operator) in zip(axes, operators.items(), strict=True):
        for i, order in enumerate(ORDERS[1:] if quick else ORDERS):
            errors, residuals, converged = _fits(KernelEstimator(operator, order), seeds, sizes)
            k = order + 1 / 2
            rate = -2 * k / (2 * k + 1)
            fitted, error = slope(sizes, errors)
            of_residual = slope(sizes, residuals)
            band(ax, sizes, errors, f"k = {k:g}: slope {fitted:.2f}", marker="o", color=f"C{i}")
            guide = np.median(errors[:, -1]) * (np.array(sizes) / sizes[-1]) ** rate
            ax.plot(sizes, guide, f"C{i}--", label=f"theorem's slope {rate:.2f}")
            results[f"{name}/k={k:g}"] = {
                "slope": fitted,
                "residual_slope": of_residual[0],
                "theorem": rate,
                "errors": errors.mean(0).tolist(),
                "converged": float(converged.mean()),
            }
            print(
                f"{name:18} k = {k:g}: slope {fitted:.2f} +- {error:.2f}, theorem {rate:.2f}, "
                f"slope of J {of_residual[0]:.2f} +- {of_residual[1]:.2f}; "
                f"mean squared error {errors[:, -1].mean():.3g} at n = {sizes[-1]}; "
                f"{converged.sum()} of {converged.size} solves converged"
            )
        ax.set(xscale="log", yscale="log", xlabel="transitions n", ylabel="squared error")
    save(figure, out, "batch-rate")
    return results


def _fits(estimator: KernelEstimator, seeds: int, sizes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Each fit's squared error, its J, and whether it converged, all with shape (seeds, sizes)."""
    mdp, sampler = as_mdp(TASK), exact.Sampler(TASK, GAMMA)
    answer = exact.fixed_point(mdp, GAMMA, estimator.operator)
    weights = exact.sampling_distribution(mdp)

    @jax.jit(static_argnums=1)
    def one(seed: int, size: int) -> tuple[jax.Array, ...]:
        q = estimator.fit(sampler(jax.random.fold_in(jax.random.key(seed), size), size), 2)
        table = jax.vmap(q)(mdp.observations)
        residual = exact.bellman_residual(mdp, GAMMA, estimator.operator, table, weights)
        return jnp.sum(weights * (table - answer) ** 2), residual, q.converged

    found = np.array([[one(seed, size) for size in sizes] for seed in range(seeds)])
    return found[..., 0], found[..., 1], found[..., 2].astype(bool)
