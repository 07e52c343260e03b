"""Euclidean norms and projections of pytrees."""

import jax
import jax.numpy as jnp

from pdrl.core.module import PyTree, Scalar
from pdrl.core.settings import Real
from pdrl.core.trees import joined


def squared_norm(tree: PyTree) -> Scalar:
    """The sum of the squares of all entries."""
    return jnp.sum(jnp.square(joined(tree)))


def norm(tree: PyTree) -> Scalar:
    """The length of all entries as one vector."""
    return jnp.sqrt(squared_norm(tree))


def project(tree: PyTree, radius: Real) -> PyTree:
    """The nearest point to `tree` in the ball of this radius around zero."""
    length = norm(tree)
    shrink = jnp.where(length > radius, radius / jnp.maximum(length, radius), 1)
    return jax.tree.map(lambda leaf: (shrink * leaf).astype(leaf.dtype), tree)
