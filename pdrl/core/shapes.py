"""Shape checks that run while tracing and name the part at fault."""

from types import EllipsisType

import chex
import jax
import jax.numpy as jnp

from pdrl.core.module import PyTree


def check_shape(
    part: str, array: PyTree, shape: tuple[int | EllipsisType | None, ...], advice: str = ""
) -> None:
    """Fail unless `array` has this shape. None stands for any size."""
    try:
        chex.assert_shape(array, shape)
    except AssertionError:
        message = f"{part} has shape {jnp.shape(array)}, expected {shape}".replace("None", "any")
        raise AssertionError(f"{message}; {advice}" if advice else message) from None


def check_like(part: str, tree: PyTree, template: PyTree, advice: str = "") -> None:
    """Fail unless `tree` has the leaves and shapes of `template`.

    Static parts are not compared: two builds of a network may hold different lambdas.
    """
    found, wanted = (
        {part + jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(t)}
        for t in (tree, template)
    )
    for name, leaf in wanted.items():
        if name not in found:
            raise AssertionError(f"{name} is missing")
        check_shape(name, found.pop(name), jnp.shape(leaf), advice)
    if found:
        raise AssertionError(f"{next(iter(found))} does not belong there")
