"""Independent transitions, as the convergence theorems assume."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from pdrl.core.module import Module
from pdrl.core.operators import draw
from pdrl.core.settings import Real, as_count
from pdrl.core.transition import Transition
from pdrl.envs.mdp import FiniteMDP, Table, TableLike, as_policy
from pdrl.envs.task import Task
from pdrl.exact.distributions import sampling_distribution
from pdrl.exact.values import Model, as_gamma, as_mdp


class Sampler(Module):
    """`sampler(key, size)` is a batch of independent draws from `sampling_distribution`.

    Args:
        mdp: A `FiniteMDP`, or the name or `(env, params)` pair of one with exact answers.
        gamma: The discount to put in the batch.
        policy: The behaviour; None is uniform. A continuous state allows only that.
    """

    task: Task
    gamma: Real
    policy: Table

    def __init__(self, mdp: Model, gamma: Real, policy: TableLike | None = None) -> None:
        model = as_mdp(mdp)
        task = mdp if isinstance(mdp, Task) else Task.of(mdp)
        if isinstance(task.params, FiniteMDP):
            task = task.with_parameters(start=sampling_distribution(model, policy).sum(-1))
        elif policy is not None:
            raise ValueError(f"policy must be None: {task.label} has a continuous state")
        self.task, self.gamma = task, as_gamma(gamma)
        self.policy = jnp.asarray(as_policy("policy", model, policy))

    def __call__(self, key: PRNGKeyArray, size: int) -> Transition:
        return jax.vmap(self._one)(jax.random.split(key, (as_count("size", size), 3)))

    def _one(self, keys: Array) -> Transition:
        obs, position = self.task.reset(keys[0])
        row = position.state if isinstance(self.task.params, FiniteMDP) else 0
        action = draw(keys[1], self.policy[row])
        out = self.task.step(keys[2], position, action)
        discount = jnp.where(out.terminated, 0, self.gamma)
        return Transition(obs, action, out.reward, discount, out.final_obs)
