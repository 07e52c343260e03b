"""The Markov chain that a policy makes of a finite MDP."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pdrl.core.compiling import compiled
from pdrl.envs.mdp import FiniteMDP, Table, TableLike, as_policy

SQUARINGS = 48


def iid(mdp: FiniteMDP, policy: TableLike | None = None) -> FiniteMDP:
    """`mdp` with episodes of one step, each drawn from the policy's stationary distribution."""
    start = stationary(mdp, as_policy("policy", mdp, policy)).sum(-1)
    return mdp.replace(start=start, max_steps_in_episode=1)


def chain(mdp: FiniteMDP, policy: Table) -> Float[Array, "states states"]:
    """P(next | state) under a policy. What a row lacks of 1 is its probability of terminating."""
    return jnp.einsum("sa,san->sn", policy, mdp.continuing)


@compiled
def stationary(mdp: FiniteMDP, policy: Table) -> Table:
    """The long-run share of each state and action, with a restart after each termination."""
    # Nothing is subtracted anywhere, so even a rare state's share keeps its relative accuracy.
    ending = jnp.sum(policy * (mdp.transitions @ mdp.terminal.astype(float)), axis=-1)
    restarting = chain(mdp, policy) + jnp.where(mdp.terminal, 1, ending)[:, None] * mdp.start

    def square(_: int, matrix: Array) -> Array:
        matrix = matrix @ matrix
        return matrix / matrix.sum(-1, keepdims=True)

    # Staying put half the time removes any period, and keeps the average.
    lazy = (restarting + jnp.eye(mdp.num_states)) / 2
    return (mdp.start @ jax.lax.fori_loop(0, SQUARINGS, square, lazy))[:, None] * policy
