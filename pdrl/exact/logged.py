"""How far learned values are from those that a log implies.

A learner's own losses cannot rank its runs. The dual's estimate of the residual is least when the
dual has learned nothing, and the squared TD error counts the noise in the next state, which is
least for values that are all 0. A residual also hides a shift of all values by a factor of
1 - gamma. So this solves for the correction that the values still need, by one step of LSTD on
fixed features, and reports its size.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pdrl.core import linalg
from pdrl.core.module import PyTree, Scalar
from pdrl.core.operators import Operator, PerAction, masked, pick
from pdrl.core.transition import Transition
from pdrl.envs.observations import Observations
from pdrl.networks.encoding import Flatten, FourierFeatures

# These bound the cost of one evaluation to a few hundred updates' worth.
MAX_FEATURES = 256
MAX_ROWS = 2**17
PIECE_ROWS = 2**11
MAX_COSINES = 32
RIDGE = 1e-5

Features = Callable[[PyTree], Float[Array, " size"]]


def estimated_value_error(
    rows: Callable[[Int[Array, " rows"]], Transition],
    size: int,
    q: Callable[[PyTree], PerAction],
    operator: Operator,
    features: Features,
) -> Scalar:
    """The root mean square, over a log, of Q less the fixed point of the log's Bellman equation.

    With a feature for each state and policy evaluation it is exact. Otherwise it is the part of
    the error that the features can express, with the operator's policy at `q` held fixed.

    Args:
        rows: Gives the transitions with these numbers.
        size: The number of transitions.
        q: Maps one observation to the value of each action.
        operator: The Bellman operator.
        features: Maps one observation to a vector. Each action has weights of its own on it.
    """

    def terms(row: Transition) -> tuple[Array, Array, Array]:
        values = q(row.obs)
        allowed, next_values = masked(operator, q(row.next_obs), row.next_obs, row.next_mask)
        target = row.reward + row.discount * allowed.value(next_values, row.next_obs)
        policy = row.discount * allowed.probabilities(next_values, row.next_obs)
        here = jnp.outer(jax.nn.one_hot(row.action, len(values)), features(row.obs)).ravel()
        there = jnp.outer(policy, features(row.next_obs)).ravel()
        return here, here - there, pick(values, row.action) - target

    def sums(index: Array) -> tuple[Array, Array, Array]:
        here, change, td_error = jax.vmap(terms)(rows(index % size))
        counted = here.T * (index < size)
        return counted @ here, counted @ change, counted @ td_error

    # A longer log is sampled at random, because even strides could miss a pattern in its rows.
    index = (
        jnp.arange(size)
        if size <= MAX_ROWS
        else jax.random.randint(jax.random.key(0), (MAX_ROWS,), 0, size)
    )
    used, width = len(index), min(len(index), PIECE_ROWS)
    pieces = jnp.pad(index, (0, -used % width), constant_values=size).reshape(-1, width)
    gram, slope, residual = (x.sum(0) / used for x in jax.lax.map(sums, pieces))
    ridge = jnp.diag(jnp.where(jnp.diag(gram) > 0, RIDGE * jnp.diag(gram), 1))
    correction = linalg.solve(slope + ridge, residual)
    return jnp.sqrt(jnp.maximum(correction @ gram @ correction, 0))


def fixed_features(observations: Observations, actions: int) -> Features:
    """A feature for each state if there are few, or else cosines of a standardised observation."""
    flatten = Flatten(observations.categories, observations.starts)
    room = max(MAX_FEATURES // actions, 1)
    if observations.num_states is not None and observations.num_states <= room:
        return flatten
    return FourierFeatures(flatten, min(room - 1, MAX_COSINES))
