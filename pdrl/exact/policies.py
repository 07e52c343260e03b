"""How good a policy is, and how to improve it. Returns are discounted, from the MDP's start."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from pdrl.core import linalg
from pdrl.core.compiling import compiled
from pdrl.core.module import PyTree
from pdrl.core.settings import Real
from pdrl.envs.markov import chain
from pdrl.envs.mdp import FiniteMDP, Table, TableLike, as_policy
from pdrl.exact.values import Model, as_gamma, as_mdp, optimal_q, policy_q


def expected_return(mdp: Model, gamma: Real, policy: TableLike | None = None) -> Float[Array, ""]:
    """The policy's discounted return, with no time limit."""
    mdp = as_mdp(mdp)
    policy = as_policy("policy", mdp, policy)
    return from_start(mdp, policy * policy_q(mdp, gamma, policy))


def optimality_gap(mdp: Model, gamma: Real, policy: TableLike | None = None) -> Float[Array, ""]:
    """The best expected return, less this policy's."""
    mdp = as_mdp(mdp)
    best = from_start(mdp, optimal_q(mdp, gamma).max(-1, keepdims=True))
    return best - expected_return(mdp, gamma, policy)


def policy_gradient(mdp: Model, gamma: Real, policy: TableLike) -> PyTree:
    """The gradient of `expected_return` in the arrays of a policy that is a module, or a table."""
    mdp = as_mdp(mdp)
    policy_q(mdp, gamma, policy)  # Checks its arguments, which the gradient's tracers would hide.
    policy = policy if callable(policy) else jnp.asarray(policy, float)
    return eqx.filter_grad(lambda policy: expected_return(mdp, gamma, policy))(policy)


def discounted_distribution(mdp: Model, gamma: Real, policy: TableLike | None = None) -> Table:
    """The sum over t of gamma^t P(state, action at t), scaled to sum to 1."""
    mdp = as_mdp(mdp)
    policy = as_policy("policy", mdp, policy)
    ends = jnp.isfinite(policy_q(mdp, gamma, policy))
    return jnp.where(ends, _discounted(mdp, as_gamma(gamma), policy), jnp.nan)


def from_start(mdp: FiniteMDP, parts: Array) -> Float[Array, ""]:
    """The mean over the first state of the sum of its row of `parts`."""
    return jnp.sum(mdp.start[:, None] * parts)


@compiled
def _discounted(mdp: FiniteMDP, gamma: Real, policy: Table) -> Table:
    system = jnp.eye(mdp.num_states) - gamma * chain(mdp, policy).T
    visits = jnp.maximum(linalg.solve(system, jnp.asarray(mdp.start)), 0)
    return visits[:, None] / visits.sum() * policy
