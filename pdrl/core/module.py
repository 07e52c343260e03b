"""What lets pdrl's objects, and users' own, pass through plain `jit`, `scan` and `vmap`."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float

PyTree = Any
Network = PyTree  # A callable pytree: one of pdrl's modules, a user's, or a plain function.
Scalar = Float[Array, ""]
Metrics = dict[str, Scalar]


class Module(eqx.Module):
    """An equinox module whose methods can be given straight to `jax.jit`."""

    # jit hashes and compares what it is given. Plain bound methods do both by identity, where
    # equinox's own would look at the arrays, and fail on tracers.
    __getattribute__ = object.__getattribute__

    def __hash__(self) -> int:
        return id(self)


class Wrapped(Module):
    """A module or function with its arrays as leaves and everything else static."""

    arrays: PyTree
    others: tuple[object, ...] = eqx.field(static=True)
    structure: jax.tree_util.PyTreeDef = eqx.field(static=True)

    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        return unwrap(self)(*args, **kwargs)

    def __getattr__(self, name: str) -> PyTree:
        if name.startswith("_") or name in ("arrays", "others", "structure"):
            raise AttributeError(name)
        return getattr(unwrap(self), name)


def inherits(module: object, base: type, *methods: str) -> bool:
    """Whether a module has these methods as `base` wrote them, with none overridden."""
    return all(getattr(type(module), name) is getattr(base, name) for name in methods)


def wrap(tree: PyTree) -> PyTree:
    """`tree` if all its leaves are arrays, or else a stand-in for it whose leaves are."""
    arrays, others = eqx.partition(tree, eqx.is_array)
    leaves, structure = jax.tree.flatten(others)
    return Wrapped(arrays, tuple(leaves), structure) if leaves else tree


def unwrap(tree: PyTree) -> PyTree:
    """The inverse of `wrap`."""
    if not isinstance(tree, Wrapped):
        return tree
    return eqx.combine(tree.arrays, jax.tree.unflatten(tree.structure, tree.others))
