"""Returns along a time axis."""

import jax
import jax.numpy as jnp

from pdrl.core.settings import Real


def lambda_returns(
    reward: jax.Array,
    discount: jax.Array,
    next_value: jax.Array,
    truncated: jax.Array | None,
    trace_decay: Real,
) -> jax.Array:
    """G[t] = r[t] + discount[t] * ((1 - lambda) * V(s'[t]) + lambda * G[t + 1]).

    Time is the first axis of every array. At a time-out and at the last step, G[t + 1] belongs
    to another episode or is unknown, so V(s'[t]) stands in for it.
    """
    cut = jnp.zeros(reward.shape, bool) if truncated is None else truncated.astype(bool)

    def back(later: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        reward, discount, value, cut = step
        now = reward + discount * (value + jnp.where(cut, 0, trace_decay * (later - value)))
        return now.astype(later.dtype), now

    return jax.lax.scan(back, next_value[-1], (reward, discount, next_value, cut), reverse=True)[1]
