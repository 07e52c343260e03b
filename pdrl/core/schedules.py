"""Step-size schedules. Each maps the count of updates so far to a factor on the base rate."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Int

from pdrl.core.settings import Configured, Real, real

Schedule = Callable[[Int[Array, ""]], Real]


class LinearDecay(Configured):
    """Falls from 1 to `floor` over `steps` updates, and stays there."""

    steps: Real = real(positive=True)
    floor: Real = real(0.01, "the share of the step size left at the end", high=1.0)

    def __call__(self, count: Int[Array, ""]) -> Real:
        return self.floor + (1 - self.floor) * jnp.maximum(1 - count / self.steps, 0)


class PolynomialDecay(Configured):
    """(1 + count / offset) ** -power.

    A primal and a dual schedule with 1/2 < dual power < primal power <= 1 make the two time
    scales that the convergence theorem needs.
    """

    power: Real = real(doc="of a polynomial schedule's decay")
    offset: Real = real(1.0, "updates before polynomial decay sets in", positive=True)

    def __call__(self, count: Int[Array, ""]) -> Real:
        return (1 + count / self.offset) ** -self.power
