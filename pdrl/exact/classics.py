"""The function classes that are part of the classic problems, at their first weights."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pdrl.core.module import Module
from pdrl.core.settings import unknown
from pdrl.networks.linear import Linear


class Spiral(Module):
    """V = exp(theta * M) (-10, -10, 20), with M = P - P' + 0.05 I: a turn and a stretch."""

    theta: Float[Array, ""]

    def __call__(self, state: Int[Array, ""]) -> Float[Array, "1"]:
        speed = 3**0.5 / 2
        first, ahead = jnp.array([-10.0, -10.0, 20.0]), jnp.array([15.0, -15.0, 0.0]) / speed
        turned = jnp.cos(speed * self.theta) * first + jnp.sin(speed * self.theta) * ahead
        return (jnp.exp(0.05 * self.theta) * turned)[state, None]


def classic_network(name: str) -> Module:
    """The value network of "Baird-pdrl", "Spiral-pdrl", "Boyan-pdrl" or "APresplit-pdrl"."""
    known = {key.lower(): build for key, build in _NETWORKS.items()}
    spelled = str(name).lower().replace("-iid", "")
    if spelled not in known:
        raise ValueError(unknown("classic network", name, _NETWORKS))
    return known[spelled]()


def _linear(features: np.ndarray) -> Linear:
    return Linear(lambda state: jnp.asarray(features, float)[state, None], features.shape[1])


def _baird() -> Linear:
    features = np.column_stack([[1] * 6 + [2], np.diag([2] * 6 + [1])])
    return eqx.tree_at(lambda q: q.weight, _linear(features), jnp.ones(8).at[-1].set(10))


_BOYAN = np.maximum(1 - np.abs(np.arange(13)[:, None] / 4 - np.arange(4)), 0)
_NETWORKS: dict[str, Callable[[], Module]] = {
    "Baird-pdrl": _baird,
    "Spiral-pdrl": lambda: Spiral(jnp.zeros(())),
    "Boyan-pdrl": lambda: _linear(_BOYAN),
    "APresplit-pdrl": lambda: _linear(np.eye(4, 3)[[0, 0, 1, 2, 3]]),  # A1 and A2 look alike.
}
