"""Squashing unbounded draws into the bounds of a continuous action."""

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.nn import log_sigmoid, softplus
from jaxtyping import Array, ArrayLike, Bool, Float

from pdrl.core.module import Module, Scalar
from pdrl.core.trees import are_traced

# Environments write "no bound" as infinity or as the largest float.
UNBOUNDED = 1e30
Point = Float[Array, " *action"]


class Box(Module):
    """A smooth increasing map from the real line onto each dimension's interval.

    It is tanh between two bounds, softplus from a single one, and the identity with none.
    `low` and `high` are 0 where there is no bound, so that a state which holds a box is finite.
    """

    low: Point
    high: Point
    has_low: Bool[Array, " *action"]
    has_high: Bool[Array, " *action"]

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike) -> "Box":
        """From bounds that broadcast together, with infinities for none."""
        check_bounds(low, high)
        low, high = jnp.broadcast_arrays(jnp.asarray(low, float), jnp.asarray(high, float))
        has_low, has_high = low > -UNBOUNDED, high < UNBOUNDED
        return cls(jnp.where(has_low, low, 0), jnp.where(has_high, high, 0), has_low, has_high)

    def unit(self) -> "Box":
        """The box with [-1, 1] for each interval, and 0 for each single bound."""
        one = (self.has_low & self.has_high).astype(self.low.dtype)
        return Box(-one, one, self.has_low, self.has_high)

    def squash(self, draw: Point) -> Point:
        """The action that a draw stands for."""
        low, high = stop_gradient((self.low, self.high))
        # The clip only removes rounding error.
        between = jnp.clip((low + high) / 2 + (high - low) / 2 * jnp.tanh(draw), low, high)
        return self._by_kind(between, low + softplus(draw), high - softplus(-draw), draw)

    def unsquash(self, action: Point) -> Point:
        """The draw behind an action. An action on a bound gives a large finite draw."""
        tiny = jnp.finfo(self.low.dtype).eps
        above, below = (jnp.maximum(x, tiny) for x in (action - self.low, self.high - action))
        from_low, from_high = (x + jnp.log(-jnp.expm1(-x)) for x in (above, below))
        return self._by_kind(jnp.log(above / below) / 2, from_low, -from_high, action)

    def log_slope(self, draw: Point) -> Scalar:
        """The log-determinant of `squash`, with no cancellation where tanh saturates."""
        width = stop_gradient(jnp.where(self.high > self.low, self.high - self.low, 2))
        between = jnp.log(2 * width) + log_sigmoid(2 * draw) + log_sigmoid(-2 * draw)
        return self._by_kind(between, log_sigmoid(draw), log_sigmoid(-draw), 0.0).sum()

    def _by_kind(
        self, both: ArrayLike, low_only: ArrayLike, high_only: ArrayLike, neither: ArrayLike
    ) -> Point:
        with_low = jnp.where(self.has_high, both, low_only)
        return jnp.where(self.has_low, with_low, jnp.where(self.has_high, high_only, neither))


def check_bounds(low: ArrayLike, high: ArrayLike) -> None:
    """Refuse bounds that are NaN or in the wrong order, unless they are traced."""
    if not are_traced(low, high) and not np.all(np.asarray(low) <= np.asarray(high)):
        raise ValueError(f"an action's low bound must not exceed its high; got {low} and {high}")
