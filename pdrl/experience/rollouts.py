"""On-policy experience: consecutive steps of a stochastic policy."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pdrl.core.module import Metrics, Module, PyTree
from pdrl.core.settings import Real
from pdrl.envs.task import Task
from pdrl.experience.environments import Environments, Step
from pdrl.networks.box import Box


class Rollout(NamedTuple):
    """Consecutive steps, with the leading axes (time, environment).

    Attributes:
        steps: What happened. Its actions are the policy's draws, before any squashing.
        age: The steps since the episode began.
    """

    steps: Step
    age: jax.Array


class Chains(Module):
    """Environments, each with the age of its episode and the noise of its last draw."""

    environments: Environments
    age: jax.Array
    noise: jax.Array

    @classmethod
    def start(cls, task: Task, key: jax.Array, size: int) -> "Chains":
        """`size` fresh episodes."""
        shape = task.action_shape if task.num_actions is None else ()
        age, noise = jnp.zeros(size, jnp.int32), jnp.zeros((size, *shape))
        return cls(Environments.start(task, key, size), age, noise)

    def restart(self, task: Task, key: jax.Array) -> "Chains":
        """Fresh episodes in place of the unfinished ones, whose returns are not counted."""
        fresh = Chains.start(task, key, len(self.age))
        old = self.environments
        kept = dataclasses.replace(fresh.environments, ended=old.ended, reported=old.reported)
        return dataclasses.replace(fresh, environments=kept)

    def report(self) -> tuple["Chains", Metrics]:
        """See `Environments.report`."""
        environments, metrics = self.environments.report()
        return dataclasses.replace(self, environments=environments), metrics

    def roll(
        self,
        task: Task,
        key: jax.Array,
        distribution: Callable[[PyTree], Any],
        length: int,
        correlation: Real = 0.0,
    ) -> tuple["Chains", Rollout]:
        """Follow a policy for `length` steps in each environment.

        Args:
            task: The environment.
            key: Draws the actions and the environments' own randomness.
            distribution: Maps the raw observations to the policy's distribution at each.
            length: The number of steps.
            correlation: Between the noise of one step and the next, within an episode. The noise
                of each step is standard normal whatever this is.
        """

        def advance(chains: Chains, keys: jax.Array) -> tuple[Chains, Rollout]:
            env_key, innovation = keys[1], jax.random.normal(keys[0], chains.noise.shape)
            kept = jax.vmap(lambda age, x: jnp.where(age > 0, correlation, jnp.zeros_like(x)))(
                chains.age, innovation
            )
            noise = kept * chains.noise + jnp.sqrt(1 - kept**2) * innovation
            policy = distribution(chains.environments.obs)
            draw = jax.vmap(type(policy).draw)(policy, noise)
            environments, step = chains.environments.step(task, env_key, squashed(task, draw))
            age = jnp.where(step.terminated | step.truncated, 0, chains.age + 1)
            return Chains(environments, age, noise), Rollout(step._replace(action=draw), chains.age)

        return jax.lax.scan(advance, self, jax.random.split(key, (length, 2)))


def squashed(task: Task, draw: jax.Array) -> jax.Array:
    """What the environment takes for a policy's draw, or for a batch of them."""
    return task.playable(draw if task.num_actions else Box.of(*task.action_bounds()).squash(draw))
