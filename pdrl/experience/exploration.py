"""Epsilon-greedy exploration whose random actions are held for a while."""

import jax
import jax.numpy as jnp

from pdrl.core.module import Module
from pdrl.core.settings import Real


class HeldActions(Module):
    """For each environment, its random action and the steps for which it is still held."""

    action: jax.Array
    remaining: jax.Array

    @classmethod
    def start(cls, size: int) -> "HeldActions":
        """Nothing held."""
        return cls(jnp.zeros(size, jnp.int32), jnp.zeros(size, jnp.int32))

    def explore(
        self, key: jax.Array, preferred: jax.Array, num_actions: int, epsilon: Real, max_hold: int
    ) -> tuple["HeldActions", jax.Array]:
        """Replace a share `epsilon` of the preferred actions by uniform ones.

        Each is held for 1 to `max_hold` steps, so longer holds start less often.
        """
        coin, which, length = jax.random.uniform(key, (3, len(preferred)))
        chance = epsilon / (epsilon + (1 - epsilon) * (1 + max_hold) / 2)
        begins = (self.remaining == 0) & (coin < chance)
        action = jnp.where(begins, (which * num_actions).astype(jnp.int32), self.action)
        remaining = jnp.where(begins, 1 + (length * max_hold).astype(jnp.int32), self.remaining)
        after = HeldActions(action, jnp.maximum(remaining - 1, 0))
        return after, jnp.where(remaining > 0, action, preferred)

    def release(self, ended: jax.Array) -> "HeldActions":
        """Let go wherever an episode ended."""
        return HeldActions(self.action, jnp.where(ended, 0, self.remaining))
