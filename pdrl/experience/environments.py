"""Several copies of an environment, stepped together."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pdrl.core.module import Metrics, Module, PyTree
from pdrl.core.settings import Real
from pdrl.core.transition import Transition
from pdrl.envs.task import Task

# The metric that counts the episodes that ended, and the metrics that are means over those.
EPISODES = "episodes"
PER_EPISODE = ("train_return", "episode_length")


class Step(NamedTuple):
    """One step of each environment, in the environment's own units."""

    obs: PyTree
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    next_obs: PyTree

    def transition(self, gamma: Real) -> Transition:
        """The steps as a batch for a learner."""
        discount = jnp.where(self.terminated, 0, gamma)
        return Transition(
            self.obs, self.action, self.reward, discount, self.next_obs, truncated=self.truncated
        )


class Environments(Module):
    """Where each copy stands, and a tally of the episodes that have ended.

    The figures are packed into few arrays, because a step's time goes on starting kernels.

    Attributes:
        running: For each copy, the return and the length of its episode so far.
        ended: The total return, total length and number of the episodes since the last `report`.
        reported: The same for the last report that had any episodes, or zeros before that.
    """

    obs: PyTree
    env_state: PyTree
    running: jax.Array
    ended: jax.Array
    reported: jax.Array

    @classmethod
    def start(cls, task: Task, key: jax.Array, size: int) -> "Environments":
        """`size` fresh episodes."""
        obs, env_state = jax.vmap(task.reset)(jax.random.split(key, size))
        return cls(obs, env_state, jnp.zeros((size, 2)), jnp.zeros(3), jnp.zeros(3))

    def step(self, task: Task, key: jax.Array, action: jax.Array) -> tuple["Environments", Step]:
        """Take one action in each copy."""
        keys = jax.random.split(key, len(action))
        out = jax.vmap(task.step)(keys, self.env_state, action)
        ones, over = jnp.ones((len(action), 1)), out.ended[:, None]
        running = self.running + jnp.hstack([out.reward[:, None], ones])
        ended = self.ended + jnp.where(over, jnp.hstack([running, ones]), 0).sum(0)
        running = jnp.where(over, 0, running)
        step = Step(self.obs, action, out.reward, out.terminated, out.truncated, out.final_obs)
        return Environments(out.obs, out.env_state, running, ended, self.reported), step

    def report(self) -> tuple["Environments", Metrics]:
        """Clear the tally, and give the number and the means of the episodes in it.

        If none ended, the means are those of the report before, and NaN until the first one ends.
        """
        reported = jnp.where(self.ended[2] > 0, self.ended, self.reported)
        means = {name: reported[i] / reported[2] for i, name in enumerate(PER_EPISODE)}
        cleared = dataclasses.replace(self, ended=jnp.zeros_like(self.ended), reported=reported)
        return cleared, {EPISODES: self.ended[2]} | means
