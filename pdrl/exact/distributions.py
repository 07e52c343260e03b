"""Where a policy spends its time in a finite MDP. A policy of None is the uniform one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from pdrl.core.compiling import compiled
from pdrl.envs import markov
from pdrl.envs.mdp import FiniteMDP, Table, TableLike, as_policy
from pdrl.exact.values import Model, as_mdp


def stationary_distribution(mdp: Model, policy: TableLike | None = None) -> Table:
    """The long-run share of each state and action, with a restart after each termination.

    It is the average over time from `start`, so periodic and reducible chains have one too.
    """
    mdp = as_mdp(mdp)
    return markov.stationary(mdp, as_policy("policy", mdp, policy))


def sampling_distribution(mdp: Model, policy: TableLike | None = None) -> Table:
    """The long-run share of each state and action in the environment, whose time limit counts."""
    mdp = as_mdp(mdp)
    return _sampled(mdp, as_policy("policy", mdp, policy))


def iid(mdp: Model, policy: TableLike | None = None) -> FiniteMDP:
    """`mdp` with episodes of one step, each drawn from `policy`'s stationary distribution.

    Values are unchanged, since a time limit is not a termination. A return is now one reward.
    """
    return markov.iid(as_mdp(mdp), policy)


@compiled
def _sampled(mdp: FiniteMDP, policy: Table) -> Table:
    def double(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        # If the current bit is worth m steps, `power` is P^m and `block` is the visits in m steps.
        bits, power, block, visits = carry
        visits = jnp.where(bits % 2 == 1, block + visits @ power, visits)
        return bits // 2, power @ power, block + block @ power, visits

    limit, start = jnp.asarray(mdp.max_steps_in_episode), jnp.asarray(mdp.start)
    first: tuple[Array, ...] = (limit, markov.chain(mdp, policy), start, jnp.zeros_like(start))
    visits = jax.lax.while_loop(lambda carry: carry[0] > 0, double, first)[-1]
    return visits[:, None] / visits.sum() * policy
