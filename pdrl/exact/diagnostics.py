"""The exact figures that a sweep records beside the return."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pdrl.core.compiling import compiled
from pdrl.core.module import Metrics
from pdrl.core.projection import norm
from pdrl.envs.mdp import FiniteMDP, Griddable, as_table
from pdrl.exact import logged
from pdrl.exact.distributions import sampling_distribution
from pdrl.exact.errors import (
    bellman_residual,
    largest_share,
    projected_residual,
    residuals,
)
from pdrl.exact.policies import optimality_gap
from pdrl.exact.values import as_mdp, policy_of, solve
from pdrl.networks.linear import Head

# The projected residual needs the primal's whole Jacobian, so it is left out past this size.
MAX_JACOBIAN = 2**18


def for_sweep(algo: Any, state: Any) -> Metrics:
    """Exact figures for one run, in the environment's reward units.

    It is empty if the environment has no exact answers. Means are weighted by where the data of
    `algo.behaviour` fall, or those of a uniform policy if there is no fixed behaviour.
    """
    if not algo.task.interactive:
        return {"estimated_value_error": _error_on_log(algo, state)}
    if not isinstance(getattr(algo.task, "params", None), FiniteMDP | Griddable):
        return {}
    return _figures(algo, state.without_experience())


@compiled
def _error_on_log(algo: Any, state: Any) -> jax.Array:
    def rows(index: jax.Array) -> Any:
        return algo.with_masks(algo.task.rows.items(index).transition(algo.gamma))

    features = logged.fixed_features(algo.task.observations, algo.num_actions)
    return logged.estimated_value_error(
        rows,
        algo.task.size,
        lambda obs: state.values(obs, algo.num_actions),
        algo.bellman_operator,
        lambda obs: features(state.scaling.obs(obs)),
    )


@compiled
def _figures(algo: Any, state: Any) -> Metrics:
    mdp, gamma = as_mdp(algo.task), algo.gamma
    if not hasattr(algo, "bellman_operator"):
        if not hasattr(state, "actor"):
            return {}
        policy = as_table("policy", mdp, lambda obs: state.actor(state.scaling.obs(obs)))
        return {"optimality_gap": optimality_gap(mdp, gamma, policy)}

    operator = algo.bellman_operator
    weights = sampling_distribution(mdp, getattr(algo, "behaviour", None))
    trained, fixed = eqx.partition(state.primal, eqx.is_inexact_array)
    flat, unflatten = ravel_pytree(trained)

    def values(flat: jax.Array) -> jax.Array:
        moved = eqx.tree_at(lambda s: s.primal, state, eqx.combine(unflatten(flat), fixed))
        return as_table("q_values", mdp, lambda obs: algo.q_values(moved, obs))

    q, pull_back = jax.vjp(values, flat)
    residual, slope = jax.value_and_grad(bellman_residual, 3)(mdp, gamma, operator, q, weights)
    answer = solve(mdp, gamma, operator)
    figures = {
        "value_error": jnp.sqrt(jnp.sum(weights * (q - answer) ** 2)),
        "relative_error": largest_share(mdp, q, answer),
        "exact_residual": residual,
        "exact_residual_grad_norm": norm(pull_back(slope)),
        "optimality_gap": optimality_gap(mdp, gamma, policy_of(mdp, operator, q)),
    }
    if q.size * max(q.size, flat.size) <= MAX_JACOBIAN:
        tangents = jax.jacrev(values)(flat)
        figures["projected_residual"] = projected_residual(
            mdp, gamma, operator, q, tangents, weights
        )
    if getattr(state, "dual", None) is not None:
        error = dual_values(mdp, state) - residuals(mdp, gamma, operator, q)
        figures["dual_error"] = jnp.sqrt(jnp.sum(weights * error**2))
    return figures


def dual_values(mdp: FiniteMDP, state: Any) -> jax.Array:
    """An off-policy algorithm's dual at each state and action, in the environment's units."""

    def dual(obs: jax.Array) -> jax.Array:
        inputs = state.scaling.obs(obs)
        inputs = state.primal.features(inputs) if isinstance(state.dual, Head) else inputs
        return state.dual(inputs) / state.scaling.reward_factor

    return as_table("dual", mdp, dual)
