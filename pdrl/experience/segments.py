"""Multi-step transitions. They are put together once, as steps arrive, and not at each draw."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pdrl.core.module import PyTree
from pdrl.core.settings import Real
from pdrl.core.transition import Transition
from pdrl.experience.environments import Step


class Segment(NamedTuple):
    """A batch of runs of up to n steps, each within one episode.

    Rewards are kept apart and undiscounted, so that stored segments hold for any gamma.
    """

    obs: PyTree
    action: jax.Array
    rewards: jax.Array  # (batch, n), zero past the episode's end
    horizon: jax.Array  # steps from obs to next_obs, or 0 if the episode terminated
    next_obs: PyTree

    def transition(self, gamma: Real) -> Transition:
        """The discounted transitions."""
        reward, discount, power = jnp.zeros(()), jnp.zeros(()), jnp.ones(())
        for i in range(self.rewards.shape[-1]):
            reward = reward + power * self.rewards[:, i]
            power = power * gamma
            discount = jnp.where(self.horizon == i + 1, power, discount)
        return Transition(self.obs, self.action, reward, discount, self.next_obs)


def empty_history(step: Step, n_step: int) -> Step | None:
    """Room for the last n - 1 steps, shaped like `step` with a leading time axis."""
    if n_step == 1:
        return None
    return jax.tree.map(lambda x: jnp.zeros((n_step - 1, *x.shape), x.dtype), step)


def extend(history: Step | None, step: Step) -> tuple[Step | None, Segment]:
    """Add `step` to the history, and give the segments that begin at the history's oldest step."""
    if history is None:
        horizon = 1 - step.terminated.astype(jnp.int32)
        return None, Segment(step.obs, step.action, step.reward[:, None], horizon, step.next_obs)
    window = jax.tree.map(lambda old, new: jnp.concatenate([old, new[None]]), history, step)
    last = jnp.argmax((window.terminated | window.truncated).at[-1].set(True), axis=0)
    terminated, next_obs = jax.tree.map(
        lambda x: x[last, jnp.arange(len(last))], (window.terminated, window.next_obs)
    )
    segment = Segment(
        obs=jax.tree.map(lambda x: x[0], window.obs),
        action=window.action[0],
        rewards=jnp.where(jnp.arange(len(window.reward)) <= last[:, None], window.reward.T, 0),
        horizon=jnp.where(terminated, 0, last + 1).astype(jnp.int32),
        next_obs=next_obs,
    )
    return jax.tree.map(lambda x: x[1:], window), segment
