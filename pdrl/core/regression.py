"""Linear least squares."""

import jax
import jax.numpy as jnp

from pdrl.core.module import compiled


@compiled
def least_squares(
    features: jax.Array, target: jax.Array, weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The shortest w that minimises sum(weights * (features @ w - target)^2), and features @ w."""
    root = jnp.sqrt(weights)
    # The default cut-off grows with the number of rows, and in float32 drops real directions.
    cutoff = 32 * jnp.finfo(root.dtype).eps
    best = jnp.linalg.lstsq(root[:, None] * features, root * target, rcond=cutoff)[0]
    return best, features @ best
