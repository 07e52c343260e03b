"""The time that a step's matrix products would take at the machine's best rate."""

import math
import os

import jax
import jax.numpy as jnp
from contenders import timed
from jax.extend.core import jaxprs_in_params


def machine():
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return f"jax {jax.__version__}, {devices}, {os.cpu_count()} cores"


def peak_flops():
    """The rate of one large float32 product, on every core."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jnp.ones((size, size))
    product = jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    return 2 * size**3 / min(timed(product, matrix) for _ in range(10))


def step_flops(work):
    """The operations in the matrix products of one run's step."""
    algo, key = work.make(), jax.random.key(0)
    return _flops(jax.make_jaxpr(algo.step)(key, jax.eval_shape(algo.init, key)).jaxpr)


def _flops(jaxpr):
    total = 0
    for eqn in jaxpr.eqns:
        if eqn.primitive.name == "dot_general":
            (contracted, _), _ = eqn.params["dimension_numbers"]
            depth = math.prod(eqn.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * depth * eqn.outvars[0].aval.size
        total += eqn.params.get("length", 1) * sum(map(_flops, jaxprs_in_params(eqn.params)))
    return total
