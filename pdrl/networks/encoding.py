"""From any observation to one vector."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pdrl.core.module import PyTree


@dataclasses.dataclass(frozen=True)
class Flatten:
    """Joins the leaves of an observation into a vector of floats.

    Attributes:
        categories: For each of the first leaves, its number of values if it is to be one-hot
            encoded, or else None.
        starts: For each of the first leaves, the lowest of those values. The default is 0.
    """

    categories: tuple[int | None, ...] = ()
    starts: tuple[int, ...] = ()

    def __call__(self, obs: PyTree) -> Float[Array, " size"]:
        sizes, starts = dict(enumerate(self.categories)), dict(enumerate(self.starts))
        leaves = [
            jax.nn.one_hot(as_index(leaf, starts.get(i, 0)), size)
            if (size := sizes.get(i))
            else jnp.asarray(leaf, float)
            for i, leaf in enumerate(jax.tree.leaves(obs))
        ]
        return jnp.concatenate([leaf.ravel() for leaf in leaves])


@dataclasses.dataclass(frozen=True)
class FourierFeatures:
    """`size` fixed random cosines of the flattened observation, and a constant.

    Their length is at most sqrt(2) whatever the observation, as the theorem asks of a linear dual.
    """

    flatten: Flatten
    size: int

    def __call__(self, obs: PyTree) -> Float[Array, " size"]:
        x = self.flatten(obs)
        fixed = np.random.default_rng(0)
        frequency = fixed.normal(size=(x.size, self.size)) * 2 / np.sqrt(x.size)
        phase = fixed.uniform(0, 2 * np.pi, self.size)
        return jnp.append(jnp.cos(x @ frequency + phase) / np.sqrt(self.size), 1)


def as_index(category: Array, start: int = 0) -> Array:
    """A category counted from 0. It may come as a bool, a float, or an integer of any width."""
    # A narrow integer cannot count all the categories that it is compared with.
    index = jnp.asarray(category).astype(int)
    return index - start if start else index
