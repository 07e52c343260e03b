"""Default settings learn from observations of any shape and unit, outliers included."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from awkward import BEST_RETURN, Sign, one_step, q_table, sign_log
from probes import train

import pdrl

pytestmark = pytest.mark.trains
KEY = jax.random.key(0)
UNITS = np.array([0.01, 1000], np.float32)


def last_of(shape, offset=0.0, units=UNITS):
    """Shows x as the last two entries of an array, whose other entries are noise like them."""

    def show(key, x):
        rows = jax.random.normal(key, (np.prod(shape) // 2, 2)).at[-1].set(x)
        return (rows * np.asarray(units) + np.asarray(offset)).reshape(shape)

    return show


def with_missing_readings(key, x):
    return jnp.where(jax.random.uniform(key) < 0.03, -99999.0, x)


@pytest.mark.parametrize(
    "name, show",
    [
        ("qrc", last_of((1, 2))),
        ("ppo", last_of((3, 2))),
        ("dqn", last_of((10, 2), (0, 3000), (0.01, 30))),
        ("ac", last_of((4, 1, 2), (-5, 1e6))),
        ("qrc", with_missing_readings),
    ],
    ids=["one row", "three rows", "ten days", "a stack of frames", "missing readings"],
)
def test_tables_stacks_and_outliers_are_learned_from(name, show):
    algo = pdrl.make(name, Sign(show), total_steps=51_200)
    assert pdrl.evaluate(algo, KEY, train(algo), 1000).mean() > 0.9 * BEST_RETURN


@pytest.mark.parametrize("shape", [(2,), (3, 2), (2, 2, 2)])
def test_values_and_policies_are_the_same_in_any_units_and_shape(shape):
    rng, (x, action, reward) = np.random.default_rng(2), sign_log(8000)
    probes = np.array([[1.0, 0], [-1, 1], [0.5, -1]])
    for _ in range(3):
        units = 10 ** rng.uniform(-4, 4, shape)
        offset, mixing = rng.normal(0, 100, shape), rng.normal(size=(2, np.prod(shape)))
        mixing[:, :2] = np.eye(2)
        obs, shown = (((z @ mixing).reshape(-1, *shape) + offset) * units for z in (x, probes))
        algo = pdrl.make("qrc", one_step(obs, action, reward), total_steps=6000)
        found = q_table(algo, train(algo), shown)
        np.testing.assert_allclose(found, np.outer(probes[:, 0], [-1, 1]), atol=0.08)


@pytest.mark.parametrize("rows, marker", [(1, -99999), (2000, -9999), (5, 3e38)])
def test_a_marker_for_missing_data_does_not_cost_the_feature(rows, marker):
    obs, action, reward = sign_log()
    obs[:rows, 0] = marker
    algo = pdrl.make("qrc", one_step(obs, action, reward), total_steps=6000)
    found = q_table(algo, train(algo), [[1.0, 0.0], [-1.0, 0.0]])
    np.testing.assert_allclose(found, [[-1, 1], [1, -1]], atol=0.1)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.lognormal(0, 2, size),
        lambda rng, size: rng.pareto(1.0, size),
        lambda rng, size: -rng.lognormal(0, 2.3, size),
    ],
    ids=["log-normal", "Pareto", "a tail to the left"],
)
def test_values_keep_rising_along_a_heavy_tail(draw):
    obs, action, _ = sign_log()
    obs[:, 0] = draw(np.random.default_rng(0), len(obs))
    algo = pdrl.make("qrc", one_step(obs, action, np.abs(obs[:, 0]) / 100))
    far = np.sign(obs[0, 0]) * np.array([500.0, 1000, 2000])
    found = q_table(algo, train(algo), [[x, 0] for x in far]).mean(1)
    np.testing.assert_allclose(found, [5, 10, 20], rtol=0.3)


@pytest.mark.parametrize("name, setting", [("qrc", "primal"), ("ac", "actor"), ("ppo", "critic")])
def test_a_trained_network_without_its_scaling_is_refused(name, setting):
    trained = pdrl.MLP(KEY, 4, 1 if setting == "critic" else 2)
    with pytest.raises(ValueError, match=f"{setting} ignores its key.*warm start"):
        pdrl.make(name, "CartPole-v1", **{setting: lambda key: trained}).init(KEY)


def test_a_warm_start_keeps_the_networks_and_their_scaling():
    algo = pdrl.make("qrc", "CartPole-v1")
    trained = train(algo, seed=1)
    state = algo.init(KEY, start=trained.without_experience())
    assert state.iteration == 0
    np.testing.assert_array_equal(*(pdrl.evaluate(algo, KEY, x, 20) for x in (trained, state)))
    assert pdrl.evaluate(algo, KEY, state, 20).mean() > 475

    other = algo.replace(optimizer="sgd", reward_scale=10.0)
    later, _ = other.step(KEY, other.init(KEY, start=trained))  # This step is still warming up.
    obs = np.zeros(4)
    np.testing.assert_allclose(other.q_values(later, obs), algo.q_values(trained, obs), rtol=1e-3)
