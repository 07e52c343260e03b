"""The saddle-point learner with an oracle, and the naive residual gradient."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy_mdp import Problem, assert_close, greatest, numerical_gradient, softest

import pdrl
from pdrl import exact
from pdrl.learners.oracles import LeastSquaresOracle, OracleQuery
from pdrl.learners.residual_gradient import ResidualGradient

KEY, GREEDY, P = jax.random.key(0), pdrl.Optimality(), Problem.random(1)
TABLE = np.random.default_rng(0).normal(size=(6, 3))


def primal():
    return eqx.tree_at(lambda q: q.table, pdrl.Tabular(6, 3), jnp.asarray(TABLE))


@pytest.fixture(scope="module")
def batch():
    return jax.device_get(exact.Sampler(P.mdp(), P.gamma)(KEY, 40))


def td_errors(table, batch, value=greatest):
    return (
        table[batch.obs, batch.action]
        - batch.reward
        - batch.discount * value(table)[batch.next_obs]
    )


def moved(learner, batch):
    return TABLE - learner.step(KEY, learner.init(primal()), batch)[0].primal.table


@pytest.mark.parametrize(("operator", "value"), [(GREEDY, greatest), (pdrl.Soft(2), softest(2))])
def test_a_step_with_the_exact_oracle_is_equation_4_5(batch, operator, value):
    learner = pdrl.SaddlePoint(operator, 1.0, oracle=exact.Oracle(P.mdp(), P.gamma))
    mu = (TABLE - P.backup(TABLE, value))[batch.obs, batch.action]
    wanted = numerical_gradient(lambda q: np.mean(mu * td_errors(q, batch, value)), TABLE)
    assert_close(moved(learner, batch), wanted)


def test_the_naive_residual_gradient_descends_the_squared_td_error(batch):
    wanted = numerical_gradient(lambda q: np.mean(td_errors(q, batch) ** 2) / 2, TABLE)
    assert_close(moved(ResidualGradient(GREEDY, 1.0), batch), wanted)


@pytest.mark.parametrize("shape", [(6, 4), (6, 3, 4)])
def test_least_squares_leaves_each_transition_out(batch, shape):
    features, errors = np.random.default_rng(1).normal(size=shape), td_errors(TABLE, batch)
    if len(shape) == 3:
        design = features[batch.obs, batch.action]
    else:
        design = np.array(list(map(np.kron, np.eye(3)[batch.action], features[batch.obs])))
    wanted = []
    for i, row in enumerate(design):
        x, y = np.delete(design, i, 0), np.delete(errors, i)
        wanted.append(row @ np.linalg.solve(x.T @ x + 0.1 * np.eye(len(row)), x.T @ y))
    oracle = LeastSquaresOracle(lambda state: jnp.asarray(features)[state], ridge=0.1)
    query = OracleQuery(KEY, GREEDY, primal(), batch, jnp.asarray(errors))
    assert_close(oracle(query), wanted, 1e-3)


@pytest.mark.parametrize(("operator", "value"), [(GREEDY, greatest), (pdrl.Soft(2), softest(2))])
def test_the_exact_oracle_is_right_under_an_algorithms_reward_scaling(operator, value):
    mdp, decay = P.mdp(), pdrl.LinearDecay(4000)
    oracle = exact.Oracle(mdp, P.gamma)
    learner = pdrl.SaddlePoint(operator, 2.0, primal_schedule=decay, oracle=oracle)
    behaviour = {"behaviour": lambda _: jnp.ones(3) / 3, "batch_size": 32, "buffer_size": 4000}
    algo = pdrl.make(
        "pd-q", mdp.env, gamma=P.gamma, learner=learner, network="tabular", **behaviour
    )
    assert algo.stochastic == (operator is not GREEDY)
    keys = jax.random.split(KEY, 4000)
    state = jax.lax.scan(lambda s, key: algo.step(key, s), algo.init(KEY), keys)[0]
    assert abs(state.scaling.reward_factor - 1) > 0.5
    found = jax.vmap(lambda obs: algo.q_values(state, obs))(jnp.arange(5))
    assert_close(found, P.solve(value)[:5], 0.005)


def test_the_minimum_of_j_can_lie_on_a_kink_where_no_gradient_vanishes():
    # The problem of `pdrl reproduce oracle-error`, on which Theorem 4.5 fails for a small error.
    mdp = exact.garnet(0, 10, 2)
    weights = np.asarray(exact.stationary_distribution(mdp), float)
    features = np.random.default_rng(0).normal(size=(10, 2, 6))
    features /= np.linalg.norm(features, axis=-1, keepdims=True)

    def residual(theta):
        q = features @ theta
        return np.sum(weights * (q - mdp.rewards - 0.9 * mdp.transitions @ q.max(1)) ** 2)

    theta, options = np.zeros(6), {"xatol": 1e-9, "fatol": 1e-15, "maxiter": 20_000}
    for _ in range(5):  # A simplex can stall on a ridge, so it starts afresh.
        theta = scipy.optimize.minimize(residual, theta, method="Nelder-Mead", options=options).x
    margins = np.diff(features @ theta)[:, 0]
    tied = np.abs(margins).argmin()
    assert abs(margins[tied]) < 1e-7
    lengths = []
    for side in (-1e-5, 1e-5):
        q = features @ (theta + side * (features[tied, 1] - features[tied, 0]))
        slope = exact.bellman_residual_gradient(mdp, 0.9, GREEDY, q, weights)
        lengths.append(np.linalg.norm(np.einsum("sa,sai->i", slope, features)) / 2)
    assert sorted(lengths) == pytest.approx([0.004, 0.014], abs=5e-4)


def test_an_oracle_for_another_gamma_fails_visibly(batch):
    learner = pdrl.SaddlePoint(GREEDY, 1.0, oracle=exact.Oracle(P.mdp(), P.gamma / 2))
    assert np.isnan(moved(learner, batch)).any()


def test_bad_settings(batch):
    with pytest.raises(TypeError, match="needs dual_lr or lr_ratio, or an oracle"):
        pdrl.SaddlePoint(GREEDY, 0.1)
    with pytest.raises(ValueError, match="dual_lr belongs to a learned dual"):
        pdrl.SaddlePoint(GREEDY, 0.1, 0.1, oracle=lambda query: query.td_error)
    with pytest.raises(AssertionError, match=r"oracle has shape \(40, 1\)"):
        moved(pdrl.SaddlePoint(GREEDY, 0.1, oracle=lambda query: query.td_error[:, None]), batch)
    with pytest.raises(ValueError, match="state numbers"):
        exact.Oracle("Ring-pdrl", 0.9)
