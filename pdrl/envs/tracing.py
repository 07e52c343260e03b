"""Telling traced values, which cannot be checked, from known ones."""

import jax

from pdrl.core.module import PyTree


def are_traced(*trees: PyTree) -> bool:
    """Whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
