"""A replay buffer of one-step or multi-step transitions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Num, PRNGKeyArray

from pdrl.core.module import Module, PyTree
from pdrl.core.settings import Configured, Real, count
from pdrl.core.transition import Transition
from pdrl.experience.collector import Collector, Step
from pdrl.experience.ring import Count, Index, Ring


class Segment(NamedTuple):
    """What is stored: a batch of runs of up to n steps, each within one episode.

    Rewards are kept apart and undiscounted, so that a stored segment holds for any gamma.
    """

    obs: PyTree
    action: Num[Array, "batch ..."]
    rewards: Float[Array, "batch n"]  # zero past the episode's end
    horizon: Int[Array, " batch"]  # steps from obs to next_obs, or 0 if the episode terminated
    next_obs: PyTree

    def transition(self, gamma: Real) -> Transition:
        """The discounted transitions."""
        reward, discount, power = jnp.zeros(()), jnp.zeros(()), jnp.ones(())
        for i in range(self.rewards.shape[-1]):
            reward = reward + power * self.rewards[:, i]
            power = power * gamma
            discount = jnp.where(self.horizon == i + 1, power, discount)
        return Transition(self.obs, self.action, reward, discount, self.next_obs)


class ReplayState(Module):
    """The stored segments, the last n - 1 steps if n > 1, and the priorities if there are any."""

    ring: Ring
    history: Step | None
    priorities: PyTree = None


class Replay(Configured):
    """Stores a collector's steps, and samples them uniformly.

    The caller counts the calls of `add` and passes that count as `iteration`. Runs under `vmap`
    can then share it, which keeps a write a slice update and not a scatter.

    Attributes:
        buffer_size: The transitions that are kept. With 0, a sample is the newest step.
        batch_size: The transitions in a sample.
        n_step: The rewards in a transition. More than 1 is not corrected for the behaviour.
    """

    buffer_size: int = count(50_000, "transitions kept; 0 learns from each as it arrives", low=0)
    batch_size: int = count(32, "transitions in an update")
    n_step: int = count(1, "rewards in a target; more than 1 is uncorrected")

    def __check_init__(self) -> None:
        if 0 < self.buffer_size < self.batch_size:
            raise ValueError(
                f"batch_size={self.batch_size} is larger than buffer_size={self.buffer_size}; "
                "raise buffer_size, or set it to 0 to learn with no replay"
            )

    def init(self, example: Step | Collector) -> ReplayState:
        """An empty buffer for steps with the shapes of this one, or of this collector's."""
        step = example.example() if isinstance(example, Collector) else example
        history = None
        if self.n_step > 1:
            history = jax.tree.map(lambda x: jnp.zeros((self.n_step - 1, *x.shape), x.dtype), step)
        segment = jax.eval_shape(_extended, history, step)[1]
        return ReplayState(Ring.empty(segment, max(self.buffer_size, 1)), history)

    def add(self, state: ReplayState, step: Step, iteration: Count) -> ReplayState:
        """Store one step of each environment, after `iteration` earlier calls."""
        history, segment = _extended(state.history, step)
        ring = state.ring.write(self._writes_before(iteration), segment)
        return ReplayState(ring, history, state.priorities)

    def sample(
        self, key: PRNGKeyArray, state: ReplayState, iteration: Count, gamma: Real
    ) -> tuple[Transition, Index]:
        """A batch from what `add` has stored up to and in this iteration, and where it lies."""
        if not self.buffer_size:
            return state.ring.items().transition(gamma), jnp.arange(state.ring.width)
        index = state.ring.draw(key, self._writes_before(iteration) + 1, self.batch_size)
        return state.ring.items(index).transition(gamma), index

    def _writes_before(self, iteration: Count) -> Count:
        # Segments from before the history fills are overwritten by the first real ones.
        return jnp.maximum(iteration - (self.n_step - 1), 0)


def _extended(history: Step | None, step: Step) -> tuple[Step | None, Segment]:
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
