"""Theorem 4.5: the final gradient is at most proportional to the oracle's error."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from pdrl import exact
from pdrl.core.module import PyTree
from pdrl.core.operators import Evaluation, Operator, Optimality
from pdrl.core.projection import norm
from pdrl.core.schedules import PolynomialDecay
from pdrl.learners.oracles import OracleQuery
from pdrl.learners.saddle_point import SaddlePoint
from pdrl.networks.linear import Linear
from pdrl.reproduce._common import band, panels, save, slope, train

STATES, ACTIONS, FEATURES, GAMMA = 10, 2, 6, 0.9
ERRORS = (0.0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
FITTED = slice(4, None)


def run(out: Path, quick: bool = False) -> dict[str, PyTree]:
    seeds, steps = (4, 1000) if quick else (256, 20_000)
    operators = {
        "Q-learning": Optimality(),
        "policy evaluation": Evaluation(lambda obs: jnp.full(ACTIONS, 1 / ACTIONS)),
    }
    operators = {"Q-learning": Optimality()} if quick else operators
    figure, axes = panels(*(f"{name}, {seeds} seeds" for name in operators))
    errors, results = np.array(ERRORS), {}
    for ax, (name, operator) in zip(axes, operators.items(), strict=True):
        norms, margins = _last_iterates(operator, seeds, steps)
        # Features have length 1, so G_max is 1.
        ax.plot(errors[1:], 8 * errors[1:], "k--", label=r"the bound, $8 G_{max} \epsilon$")
        band(ax, errors[1:], norms[:, 1:], "median, 5% to 95%", marker="o")
        ax.plot(errors[1:], norms[:, 1:].max(0), "C0:", label="worst seed")
        ax.axhline(np.median(norms[:, 0]), color="grey", label="exact oracle, median")
        ax.set(xscale="log", yscale="log", xlabel=r"oracle's error $\epsilon$")
        ax.set(ylabel=r"final $\|\nabla J / 2\|$")
        fitted, error = slope(errors[FITTED], norms[:, FITTED])
        worst = (norms[:, 1:] / (8 * errors[1:])).max(0)
        results[name] = {
            "errors": list(ERRORS),
            "median": np.median(norms, axis=0).tolist(),
            "worst_over_bound": worst.tolist(),
            "slope": fitted,
        }
        print(f"{name}: slope {fitted:.2f} +- {error:.2f} from {errors[FITTED][0]} up; theorem 1")
        margin = results[name]["margin"] = float(np.median(margins[:, 0]))
        print(f"  exact oracle  median {np.median(norms[:, 0]):.2e}  least margin {margin:.1e}")
        for size, median, share in zip(errors[1:], results[name]["median"][1:], worst, strict=True):
            print(f"  error {size:<7g} median {median:.2e}  worst seed / bound {share:.3f}")
    save(figure, out, "oracle-error")
    return results


def _last_iterates(operator: Operator, seeds: int, steps: int) -> list[np.ndarray]:
    """The length of the gradient of J / 2, and the least margin between a state's two actions.

    Both have shape (seeds, errors). Where the margin is 0, the maximum puts a kink in J.
    """
    mdp = exact.iid(exact.garnet(0, STATES, ACTIONS))
    weights, sampler = exact.sampling_distribution(mdp), exact.Sampler(mdp, GAMMA)
    generator = np.random.default_rng(0)
    features = jnp.asarray(generator.normal(size=(STATES, ACTIONS, FEATURES)))
    features /= jnp.linalg.norm(features, axis=-1, keepdims=True)
    # An error that the features can express, so that little of it cancels in the gradient.
    wrong = features[..., 0] / jnp.sqrt(jnp.sum(weights * features[..., 0] ** 2))
    primal, truth = Linear(lambda state: features[state], FEATURES), exact.Oracle(mdp, GAMMA)

    def measure(state: PyTree) -> tuple[jax.Array, jax.Array]:
        gradient = exact.bellman_residual_gradient(mdp, GAMMA, operator, state.primal)
        return norm(gradient) / 2, jnp.abs(jnp.diff(jax.vmap(state.primal)(mdp.observations))).min()

    def with_error(size: jax.Array) -> PyTree:
        def oracle(query: OracleQuery) -> jax.Array:
            return truth(query) + size * wrong[query.batch.obs, query.batch.action]

        decay = PolynomialDecay(power=1.0, offset=30.0)
        learner = SaddlePoint(operator, 1.0, primal_schedule=decay, oracle=oracle)
        return train(learner, [primal], sampler, measure, seeds=seeds, steps=steps, batch_size=16)

    return [np.asarray(x)[..., 0].T for x in jax.vmap(with_error)(jnp.array(ERRORS))]
