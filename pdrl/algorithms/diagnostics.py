"""The exact figures that a sweep records beside the return."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from pdrl.agents.value import ValueAgent
from pdrl.algorithms.algorithm import Algorithm
from pdrl.core.calls import call, call_features
from pdrl.core.compiling import compiled
from pdrl.core.module import Metrics, PyTree, Scalar
from pdrl.core.projection import norm
from pdrl.envs.markov import sampling_distribution
from pdrl.envs.mdp import FiniteMDP, Griddable, as_mdp, as_table
from pdrl.envs.task import Task
from pdrl.exact import logged
from pdrl.exact.errors import (
    bellman_residual,
    largest_share,
    projected_residual,
    residuals,
)
from pdrl.exact.policies import optimality_gap
from pdrl.exact.values import policy_of, solve
from pdrl.loops.base import State
from pdrl.loops.logged import LoggedLoop
from pdrl.networks.linear import Head

# The projected residual needs the primal's whole Jacobian, so it is left out past this size.
MAX_JACOBIAN = 2**18


def for_sweep(algo: Algorithm, state: State) -> Metrics:
    """Exact figures for one run, in the environment's reward units.

    It is empty if the environment has no exact answers. Means are weighted by where the data of
    `algo.behaviour` fall, or those of a uniform policy if there is no fixed behaviour.
    """
    if isinstance(algo.task, Task) and not isinstance(algo.task.params, FiniteMDP | Griddable):
        return {}
    return _figures(algo, state.without_experience())


def _error_on_log(loop: LoggedLoop, state: State) -> Scalar:
    agent = loop.agent
    features = logged.fixed_features(agent.observations, loop.data.num_actions)
    return logged.estimated_value_error(
        lambda index: agent.unscaled(loop.rows(index)),
        loop.data.size,
        lambda obs: agent.values(state.agent, obs),
        agent.operator,
        lambda obs: features(state.scaling.obs(obs)),
    )


@compiled
def _figures(algo: Algorithm, state: State) -> Metrics:
    if isinstance(algo.loop, LoggedLoop):
        return {"estimated_value_error": _error_on_log(algo.loop, state)}
    mdp, gamma, agent = as_mdp(algo.task), algo.gamma, algo.loop.agent
    if agent.actions.is_masked:  # The exact answers know nothing of masks.
        return {}
    if not isinstance(agent, ValueAgent):
        policy = as_table("policy", mdp, lambda obs: state.actor(state.scaling.obs(obs)))
        return {"optimality_gap": optimality_gap(mdp, gamma, policy)}

    operator, weights = agent.operator, sampling_distribution(mdp, algo.behaviour)
    trained, fixed = eqx.partition(state.primal, eqx.is_inexact_array)
    flat, unflatten = ravel_pytree(trained)

    def values(flat: Float[Array, " weights"]) -> Float[Array, "states actions"]:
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
    if agent.dual is not None:
        error = dual_values(mdp, state) - residuals(mdp, gamma, operator, q)
        figures["dual_error"] = jnp.sqrt(jnp.sum(weights * error**2))
    return figures


def dual_values(mdp: FiniteMDP, state: State) -> Float[Array, "states actions"]:
    """An off-policy algorithm's dual at each state and action, in the environment's units."""

    def dual(obs: PyTree) -> Float[Array, " actions"]:
        inputs = state.scaling.obs(obs)
        inputs = call_features(state.primal, inputs) if isinstance(state.dual, Head) else inputs
        return call(state.dual, inputs) / state.scaling.reward_factor

    return as_table("dual", mdp, dual)
