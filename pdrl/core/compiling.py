"""How pdrl's functions are compiled."""

import functools
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array

from pdrl.core.module import PyTree
from pdrl.core.versions import Versioned, under

F = TypeVar("F", bound=Callable[..., PyTree])


def compiled(function: F) -> F:
    """Jit `function`, with float32 matrix products unless the user has chosen a precision.

    Accelerators round to 8 or 11 bits by default, and a Bellman residual is a small difference
    of large values. If the first argument is `Versioned`, it is traced under that version.
    """
    jitted = jax.jit(function, inline=True)

    @functools.wraps(function)
    def call(*args: PyTree, **kwargs: PyTree) -> PyTree:
        chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        version = args[0].version if args and isinstance(args[0], Versioned) else None
        with jax.default_matmul_precision(chosen or "highest"), under(version):
            return jitted(*args, **kwargs)

    return cast(F, call)


def stored(x: Array) -> Array:
    """`x`, computed once into memory, where XLA on a CPU would compute it anew at every use.

    It fuses across a plain barrier, but not across a branch that it cannot predict.
    """

    def fenced(x: Array) -> Array:
        return jax.lax.cond(jax.lax.optimization_barrier(True), lambda x: x, jnp.zeros_like, x)

    return jax.lax.platform_dependent(x, cpu=fenced, default=lambda x: x)
