"""Step-size schedules. Each maps the count of updates so far to a factor on the base rate."""

import jax
import jax.numpy as jnp

from pdrl.core.settings import Configured, Real, real


class LinearDecay(Configured):
    """Falls from 1 to `floor` over `steps` updates, and stays there."""

    steps: Real = real(positive=True)
    floor: Real = real(0.01, high=1.0)

    def __call__(self, count: jax.Array) -> jax.Array:
        return self.floor + (1 - self.floor) * jnp.maximum(1 - count / self.steps, 0)


class PolynomialDecay(Configured):
    """(1 + count / offset) ** -power.

    A primal and a dual schedule with 1/2 < dual power < primal power <= 1 make the two time
    scales that the convergence theorem needs.
    """

    power: Real = real()
    offset: Real = real(1.0, positive=True)

    def __call__(self, count: jax.Array) -> jax.Array:
        return (1 + count / self.offset) ** -self.power
