"""The oracle that makes no error."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from pdrl.core.module import Module
from pdrl.core.settings import Real
from pdrl.envs.mdp import FiniteMDP
from pdrl.exact.errors import residuals
from pdrl.exact.values import Model, as_gamma, as_mdp
from pdrl.learners.oracles import OracleQuery


class Oracle(Module):
    """Gives `SaddlePoint` the true Q - TQ as its dual. Observations must be state numbers.

    It answers NaN, so that the run fails visibly, if the batch's discount is not its `gamma`.
    """

    mdp: FiniteMDP
    gamma: Real

    def __init__(self, mdp: Model, gamma: Real) -> None:
        self.mdp, self.gamma = as_mdp(mdp), as_gamma(gamma)
        if self.mdp.features is not None:
            raise ValueError("the exact oracle needs an mdp that shows state numbers, not features")

    def __call__(self, query: OracleQuery) -> Float[Array, "batch"]:
        batch = query.batch
        table = residuals(self.mdp, self.gamma, query.operator, query.q)
        agrees = (batch.discount == 0) | (jnp.abs(batch.discount - self.gamma) < 1e-6)
        return jnp.where(agrees, table.at[batch.obs, batch.action].get(mode="fill"), jnp.nan)
