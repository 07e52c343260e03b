"""Oracles, which stand in for the saddle-point learner's dual."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pdrl.core import linalg
from pdrl.core.calls import call
from pdrl.core.module import Network, PyTree, unwrap
from pdrl.core.operators import Operator
from pdrl.core.settings import Configured, Real, function, real
from pdrl.core.shapes import check_shape
from pdrl.core.transition import Transition
from pdrl.learners.base import PerSample


class OracleQuery(NamedTuple):
    """What an oracle is given. All values are in the environment's reward units.

    Attributes:
        key: For the oracle's own use.
        operator: The learner's operator.
        q: The primal. Like `batch.obs`, its inputs are normalised if an algorithm does that.
        batch: The transitions whose residuals are wanted.
        td_error: Q(s, a) - r - discount * V(s') for each. Its mean given (s, a) is the residual.
    """

    key: PRNGKeyArray
    operator: Operator
    q: Callable[..., Array]
    batch: Transition
    td_error: PerSample


Oracle = Callable[[OracleQuery], PerSample]


class LeastSquaresOracle(Configured):
    """A ridge regression of the batch's TD errors on fixed features.

    Each transition gets the fit to all the others. A fit that included it would follow the noise
    in its own next state, and bring part of the double-sampling bias back.

    Attributes:
        features: A function of the observation, as `Linear` takes.
        ridge: The weight of the squared length of the weights, against the sum of squared errors.
    """

    features: Network = function()
    ridge: Real = real(0.01, positive=True)

    def __call__(self, query: OracleQuery) -> PerSample:
        errors = query.td_error.ravel()
        if errors.size < 2:
            raise ValueError("LeastSquaresOracle needs a batch of at least 2 transitions")
        design = self._design(query).reshape(errors.size, -1)
        # QR, because the normal equations would square the condition number.
        padded = jnp.concatenate([design, jnp.sqrt(self.ridge) * jnp.eye(design.shape[1])])
        basis = linalg.orthonormal_basis(padded)[: errors.size]
        leverage = jnp.sum(basis**2, axis=1)
        others = basis @ (errors @ basis) - leverage * errors
        # Below the floor both parts are rounding error: no other transition says anything here.
        return (others / jnp.maximum(1 - leverage, 1e-4)).reshape(query.td_error.shape)

    def _design(self, query: OracleQuery) -> Float[Array, "*batch size"]:
        def row(obs: PyTree, action: Array) -> Array:
            if query.batch.continuous:
                return jnp.asarray(self.features(obs, action), float)
            features = jnp.asarray(self.features(obs), float)
            chosen = jax.nn.one_hot(action, query.q(obs).size)
            if features.ndim == 1:
                return jnp.outer(chosen, features)
            check_shape("the output of features", features, (chosen.size, None))
            return chosen @ features

        return query.batch.each(row)(query.batch.obs, query.batch.action)


def ask(
    oracle: Oracle,
    key: PRNGKeyArray,
    operator: Operator,
    primal: Network,
    batch: Transition,
    td_error: PerSample,
) -> PerSample:
    """The oracle's residuals, with the scaling of rewards undone for it and then redone."""
    primal, td_error = jax.lax.stop_gradient((primal, td_error))
    scale = 1.0 if batch.reward_factor is None else batch.reward_factor.ravel()[0]
    query = OracleQuery(
        key,
        unwrap(operator),
        lambda *inputs: call(primal, *inputs) / scale,
        batch._replace(reward=batch.reward / scale, reward_factor=None),
        td_error / scale,
    )
    residuals = jnp.asarray(oracle(query))
    check_shape("the output of oracle", residuals, td_error.shape)
    return scale * residuals
