"""Default settings give a policy's value on continuous states and at long horizons."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from awkward import one_step, q_table, sign_log
from probes import train

import pdrl

pytestmark = pytest.mark.trains
KEY = jax.random.key(0)


def leaning(epsilon):
    return lambda obs: epsilon / 2 + (1 - epsilon) * (obs[..., 2] + 0.3 * obs[..., 3] > 0)


def sigmoid(obs):
    return jax.nn.sigmoid(8 * (obs[..., 2] + 0.1 * obs[..., 3]))


def as_policy(right):
    return lambda obs: jnp.array([1 - right(obs), right(obs)])


def cart_poles(right, copies, steps):
    """Steps of Gymnasium's CartPole, and whether each is a true step and not a reset."""
    envs, rng = gymnasium.make_vec("CartPole-v1", copies), np.random.default_rng(0)
    obs, ended = envs.reset(seed=0)[0], np.zeros(copies, bool)
    for _ in range(steps):
        action = (rng.random(copies) < np.asarray(right(obs))).astype(int)
        following, reward, terminated, truncated, _ = envs.step(action)
        yield obs, action, reward, following, terminated, ~ended
        obs, ended = following, terminated | truncated


def cart_pole_log():
    *columns, real = map(np.concatenate, zip(*cart_poles(leaning(0.8), 100, 830), strict=True))
    return pdrl.Dataset(*(x[real][:80_000] for x in columns))


@pytest.mark.parametrize(
    "logged, right, gamma",
    [(True, leaning(0.6), 0.99), (False, sigmoid, 0.98), (True, leaning(0.7), 0.999)],
)
def test_values_on_cart_pole_are_those_of_monte_carlo(logged, right, gamma):
    obs, _, _, _, ended, _ = map(np.array, zip(*cart_poles(right, 10_000, 500), strict=True))
    lengths = np.where(ended.any(0), ended.argmax(0) + 1, 500)
    truth = np.mean((1 - gamma**lengths) / (1 - gamma))
    source, policy = cart_pole_log() if logged else "CartPole-v1", as_policy(right)
    algo = pdrl.make("pd-eval", source, policy=policy, gamma=gamma)
    state = train(algo)
    found = jax.vmap(lambda x: algo.q_values(state, x) @ policy(x))(obs[0]).mean()
    assert found == pytest.approx(truth, rel=0.02)


def ten_states(gamma, value, size=20_000):
    """A log, and the values of its own empirical model."""
    rng = np.random.default_rng(0)
    obs, action = rng.integers(10, size=size), rng.integers(2, size=size)
    moves, means = rng.dirichlet(np.ones(10), (10, 2)), rng.random((10, 2))
    following = (moves[obs, action].cumsum(1) < rng.random((size, 1))).sum(1)
    counts = np.zeros((10, 2, 10))
    np.add.at(counts, (obs, action, following), 1)
    q, model = np.zeros((10, 2)), counts / counts.sum(2, keepdims=True)
    for _ in range(round(12 / (1 - gamma))):
        q = means + gamma * model @ value(q)
    return pdrl.Dataset(obs, action, means[obs, action], following, 0 * obs), q


@pytest.mark.parametrize(
    "name, value",
    [
        ("pd-eval", lambda q: q.mean(1)),
        ("pd-q", lambda q: q.max(1)),
        ("qrc", lambda q: q.max(1)),
        ("pd-soft-q", lambda q: 0.1 * np.logaddexp(*(q.T / 0.1))),
    ],
)
def test_values_are_right_at_long_horizons(name, value):
    for gamma in (0.99, 0.999):
        data, truth = ten_states(gamma, value)
        algo = pdrl.make(name, data, gamma=gamma)
        np.testing.assert_allclose(q_table(algo, train(algo), range(10)), truth, rtol=0.02)


def test_correction_0_brings_the_plain_update_with_its_own_dual():
    for settings in ({"correction": 0}, {"preset": "paper"}, {"preset": "theory"}):
        found = pdrl.make("pd-eval", "CartPole-v1", **settings).settings
        assert (found["correction"], found["dual_penalty"]) == (0, 0)
        assert not found["shift_correction"] and found["dual_network"] != "head"


@pytest.mark.parametrize(
    "name, value, settings, grid",
    [
        ("pd-eval", np.mean, {"correction": 0}, {"lr_ratio": [0.03, 30, 30_000]}),
        ("pd-eval", np.mean, {}, {"primal_lr": [0, 1e-5, 3e-3]}),
        ("dqn", np.max, {}, {"lr": [3e-3, 1e-5, 0]}),
    ],
)
def test_the_best_point_on_a_log_has_the_best_values(name, value, settings, grid):
    data, truth = ten_states(0.9, lambda q: value(q, 1), 4000)
    algo = pdrl.make(name, data, gamma=0.9, total_steps=3000, **settings)
    result, ((axis, points),) = pdrl.sweep(algo, 2, grid, evals=1), grid.items()
    tables = [q_table(algo, result.state(seed=0, **{axis: x}), range(10)) for x in points]
    errors = np.sqrt(np.mean((np.array(tables) - truth) ** 2, (1, 2)))
    assert result.best().settings[axis] == pytest.approx(points[errors.argmin()])
    estimates = result.scores(seed=0).values.ravel()
    exact = errors.argmin() if name == "dqn" else slice(None)  # It needs the right greedy policy.
    np.testing.assert_allclose(estimates[exact], errors[exact], rtol=0.03, atol=0.002)


def test_a_run_that_learned_nothing_loses_on_continuous_states():
    algo = pdrl.make("pd-eval", cart_pole_log(), gamma=0.99, total_steps=3000)
    scores = pdrl.sweep(algo, 1, {"primal_lr": [0, 3e-3]}, evals=1).scores().values.ravel()
    assert scores[0] > 10 > 3 > scores[1]  # The random policy's values are about 15.


@pytest.mark.parametrize("name", ["qrc", "pd-soft-q", "pd-eval"])
def test_an_action_with_no_rows_is_neither_taken_nor_bootstrapped_from(name):
    obs, action, _ = sign_log(3000)
    action = np.where(np.arange(3000) % 3 == 0, 0, 2 + action)
    data = pdrl.Dataset(obs, action, -np.ones(3000), obs[::-1], np.zeros(3000))
    algo = pdrl.make(name, data, gamma=0.5, total_steps=3000)
    state, keys = train(algo), jax.random.split(KEY, 500)
    assert 1 not in jax.vmap(lambda key, x: algo.act(key, state, x))(keys, obs[:500])
    bonus = 0.1 * np.log(3) * (name == "pd-soft-q")
    values = algo.q_values(state, [0.0, 0.0])
    assert values[2] == pytest.approx(bonus - 2, abs=0.1)
    assert (values[1] == -np.inf) == (name != "pd-eval")


def test_in_a_table_an_action_needs_rows_in_that_very_state():
    obs, action = np.array([0, 0, 1, 1] * 50), np.array([0, 1, 1, 2] * 50)
    algo = pdrl.make("dqn", one_step(obs, action, -1.0 - action), total_steps=1000)
    state = train(algo)
    assert [algo.act(KEY, state, s) for s in (0, 1)] == [0, 1]


def test_a_policy_that_takes_an_action_with_no_rows_is_refused():
    obs, action, reward = sign_log(100)
    data = pdrl.Dataset(obs, 2 * action, reward, obs, np.zeros(100))
    with pytest.raises(ValueError, match="policy may take action 1 after row 0"):
        pdrl.make("pd-eval", data, policy=lambda obs: jnp.full(3, 1 / 3))
