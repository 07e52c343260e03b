"""Operations on whole pytrees of arrays."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Num

from pdrl.core.module import PyTree

Layout = tuple[jax.tree_util.PyTreeDef, tuple[jax.ShapeDtypeStruct, ...]]


def strongly_typed(tree: PyTree) -> PyTree:
    """`tree` without weak types, which would make a jitted step trace a second time."""
    return jax.tree.map(lambda x: jax.lax.convert_element_type(x, jnp.asarray(x).dtype), tree)


def select(condition: Bool[Array, ""], if_true: PyTree, if_false: PyTree) -> PyTree:
    """One of two like pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def all_finite(tree: PyTree) -> Bool[Array, ""]:
    """Whether `tree` is free of NaNs and infinities."""
    return jnp.isfinite(joined(eqx.filter(tree, eqx.is_inexact_array))).all()


def joined(tree: PyTree) -> Num[Array, " entries"]:
    """All entries as one vector, so that a reduction over them is one kernel and not one a leaf."""
    return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, jax.tree.leaves(tree))])


def are_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a tracer, whose value cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def layout(tree: PyTree) -> Layout:
    """All that decides a module's programs: its static fields and the shapes of its leaves."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
