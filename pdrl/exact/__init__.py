"""Exact answers on finite MDPs, to hold a learner against. Every function jits and vmaps.

An `mdp` is a `FiniteMDP`, an environment's name, an `(env, params)` pair or `algo.task`.
"""

from pdrl.envs.generators import garnet, slippery_grid
from pdrl.envs.mdp import FiniteMDP
from pdrl.exact import diagnostics
from pdrl.exact.classics import classic_network
from pdrl.exact.distributions import iid, sampling_distribution, stationary_distribution
from pdrl.exact.errors import (
    bellman_residual,
    bellman_residual_gradient,
    best_dual,
    projected_residual,
    relative_error,
    residuals,
    value_error,
)
from pdrl.exact.oracle import Oracle
from pdrl.exact.policies import (
    discounted_distribution,
    expected_return,
    optimality_gap,
    policy_gradient,
)
from pdrl.exact.sampling import Sampler
from pdrl.exact.values import fixed_point, optimal_q, policy_q, soft_q

__all__ = [
    "FiniteMDP",
    "Oracle",
    "Sampler",
    "bellman_residual",
    "bellman_residual_gradient",
    "best_dual",
    "classic_network",
    "diagnostics",
    "discounted_distribution",
    "expected_return",
    "fixed_point",
    "garnet",
    "iid",
    "optimal_q",
    "optimality_gap",
    "policy_gradient",
    "policy_q",
    "projected_residual",
    "relative_error",
    "residuals",
    "sampling_distribution",
    "slippery_grid",
    "soft_q",
    "stationary_distribution",
    "value_error",
]
