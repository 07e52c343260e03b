"""Returns along a time axis."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pdrl.core.settings import Real

Series = Float[Array, "time ..."]


def lambda_returns(
    reward: Series,
    discount: Series,
    next_value: Series,
    truncated: Bool[Array, "time ..."] | None,
    trace_decay: Real,
    baseline: Series | None = None,
) -> Series:
    """G[t] = r[t] + discount[t] * (V(s'[t]) + lambda[t] * (G[t + 1] - baseline[t])).

    Time is the first axis of every array. The baseline is V(s'[t]) unless it is given. At a
    time-out and at the last step, G[t + 1] belongs to another episode or is unknown, and is cut.
    """
    baseline = next_value if baseline is None else baseline
    last = (jnp.arange(len(reward)) == len(reward) - 1).reshape(-1, *[1] * (reward.ndim - 1))
    cut = last if truncated is None else last | truncated.astype(bool)
    carried = jnp.where(cut, 0, discount * trace_decay)

    def back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        one_step, carried, baseline = step
        now = one_step + carried * (later - baseline)
        return now, now

    one_step = reward + discount * next_value
    steps = (one_step, carried.astype(one_step.dtype), baseline)
    return jax.lax.scan(back, jnp.zeros_like(one_step[-1]), steps, reverse=True)[1]
