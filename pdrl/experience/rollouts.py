"""On-policy experience: consecutive steps of a stochastic policy."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pdrl.core.module import Module, PyTree
from pdrl.core.settings import Real
from pdrl.core.transition import Transition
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

    def transition(self, gamma: Real) -> Transition:
        """The steps as a batch for a learner."""
        obs, draw, reward, terminated, truncated, next_obs = self.steps
        discount = jnp.where(terminated, 0, gamma)
        return Transition(obs, draw, reward, discount, next_obs, truncated=truncated)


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
        finished = self.environments.last_return
        environments = dataclasses.replace(fresh.environments, last_return=finished)
        return dataclasses.replace(fresh, environments=environments)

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
            distribution: Maps one raw observation to the policy's distribution there.
            length: The number of steps.
            correlation: Between the noise of one step and the next, within an episode. The noise
                of each step is standard normal whatever this is.
        """

        def advance(chains: Chains, inputs: tuple[jax.Array, jax.Array]) -> tuple[Chains, Rollout]:
            env_key, innovation = inputs
            draw, noise = jax.vmap(choose)(
                chains.environments.obs, chains.age, chains.noise, innovation
            )
            environments, step = chains.environments.step(task, env_key, env_action(task, draw))
            age = jnp.where(step.terminated | step.truncated, 0, chains.age + 1)
            return Chains(environments, age, noise), Rollout(step._replace(action=draw), chains.age)

        def choose(obs: PyTree, age: jax.Array, old: jax.Array, new: jax.Array) -> tuple[Any, Any]:
            kept = jnp.where(age > 0, correlation, 0)
            noise = kept * old + jnp.sqrt(1 - kept**2) * new
            return distribution(obs).draw(noise), noise

        env_key, noise_key = jax.random.split(key)
        innovations = jax.random.normal(noise_key, (length, *self.noise.shape))
        return jax.lax.scan(advance, self, (jax.random.split(env_key, length), innovations))


def env_action(task: Task, draw: jax.Array) -> jax.Array:
    """What the environment takes for a policy's draw, or for a batch of them."""
    return Box.of(*task.action_bounds()).squash(draw) if task.num_actions is None else draw


def windows(key: jax.Array, batch: Transition, length: int, size: int) -> Transition:
    """`size` random runs of `length` steps from a batch with a time axis, as (length, size).

    Runs wrap round from the last step to the first, with a cut between, so that every transition
    is as likely as any other.
    """
    steps, columns = batch.reward.shape
    first, column = jnp.divmod(jax.random.randint(key, (size,), 0, steps * columns), columns)
    time = (first + jnp.arange(length)[:, None]) % steps
    drawn = jax.tree.map(lambda x: x[time, column], batch)
    return drawn._replace(truncated=drawn.truncated | (time == steps - 1))
