"""Independent transitions, as the convergence theorems assume."""

from typing import Any

import jax
import jax.numpy as jnp

from pdrl.core.module import Module
from pdrl.core.operators import draw
from pdrl.core.settings import Real, as_count
from pdrl.core.transition import Transition
from pdrl.envs.markov import sampling_distribution
from pdrl.envs.mdp import FiniteMDP, as_mdp, as_policy
from pdrl.envs.task import Task
from pdrl.exact.values import as_gamma


class Sampler(Module):
    """`sampler(key, size)` is a batch of independent draws from `sampling_distribution`.

    Args:
        mdp: A `FiniteMDP`, or the name or `(env, params)` pair of one with exact answers.
        gamma: The discount to put in the batch.
        policy: The behaviour; None is uniform. A continuous state allows only that.
    """

    task: Task
    gamma: Real
    policy: jax.Array

    def __init__(self, mdp: Any, gamma: Real, policy: Any = None) -> None:
        model = as_mdp(mdp)
        task = mdp if isinstance(mdp, Task) else Task.of(mdp)
        if isinstance(task.params, FiniteMDP):
            task = task.with_parameters(start=sampling_distribution(model, policy).sum(-1))
        elif policy is not None:
            raise ValueError(f"policy must be None: {task.label} has a continuous state")
        self.task, self.gamma = task, as_gamma(gamma)
        self.policy = jnp.asarray(as_policy("policy", model, policy))

    def __call__(self, key: jax.Array, size: int) -> Transition:
        return jax.vmap(self._one)(jax.random.split(key, (as_count("size", size), 3)))

    def _one(self, keys: jax.Array) -> Transition:
        obs, position = self.task.reset(keys[0])
        row = position.state if isinstance(self.task.params, FiniteMDP) else 0
        action = draw(keys[1], self.policy[row])
        out = self.task.step(keys[2], position, action)
        discount = jnp.where(out.terminated, 0, self.gamma)
        return Transition(obs, action, out.reward, discount, out.final_obs)
