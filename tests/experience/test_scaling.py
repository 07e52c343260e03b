"""The statistics by which observations and rewards are scaled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pdrl import Transition
from pdrl.envs.observations import Observations
from pdrl.experience.scaling import Scaling


@jax.jit
def after(batches, rewards=None, discount=0.9):
    """The scaling that has seen these batches, and its reward factor after each."""
    start = Scaling().init(Observations.of(batches[0, 0], None))
    rewards = jnp.zeros(batches.shape[:2]) if rewards is None else rewards

    def update(scaling, batch):
        obs, reward = batch
        scaling = Scaling().update(
            scaling, Transition(obs, None, reward, discount + 0 * reward, obs)
        )
        return scaling, scaling.reward_factor

    return jax.lax.scan(update, start, (batches, rewards))


def standardised(scaling, obs):
    return scaling.obs(jnp.asarray(obs))


@pytest.mark.parametrize("shape", [(3,), (1, 3), (5, 2), (2, 3, 2)])
def test_ordinary_entries_are_standardised_each_by_its_own_moments(shape):
    rng = np.random.default_rng(0)
    data = (rng.uniform(size=(50, 4, *shape)) + 10) * 10 ** rng.uniform(-6, 6, shape)
    rows = data.reshape(-1, *shape)
    expected = (rows - rows.mean(0)) / rows.std(0)
    np.testing.assert_allclose(standardised(after(data)[0], rows), expected, atol=1e-3)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("share, marker", [(0.0, -99999), (0.1, -99999), (0.02, 1e30)])
def test_outliers_do_not_hide_the_other_values_even_if_they_come_first(width, share, marker):
    rng = np.random.default_rng(0)
    data = rng.normal(5, 2, (4000, width, 1))
    data[rng.random(data.shape) < share] = data[0] = marker
    found = standardised(after(data)[0], [[3.0], [7.0]]).ravel()
    assert abs(found.mean()) < 0.1
    assert (0.25 if share else 0.9) < found[1] < 1.1  # Frequent ones lengthen the typical distance.


def test_a_pixel_that_is_seldom_lit_is_not_magnified():
    data = 255.0 * (np.random.default_rng(0).random((500, 8, 3)) < [0.002, 0.05, 0.97])
    dark, lit = standardised(after(data)[0], [[0.0] * 3, [255.0] * 3])
    np.testing.assert_allclose(lit - dark, 1, rtol=1e-3)


def test_a_constant_gives_zero():
    data = np.full((10, 7, 1), 1234.567, np.float32)
    assert standardised(after(data)[0], data[0, 0]) == 0


def test_far_values_keep_their_order_and_stay_small():
    scaling, _ = after(np.random.default_rng(0).normal(size=(100, 8, 1)))
    far = np.array([-1e30, -1e5, -20, 5, 10, 1e3, 1e5], np.float32)
    found = standardised(scaling, far[:, None]).ravel()
    assert (np.diff(found) > 0).all() and np.abs(found).max() < 80


def test_the_unit_of_reward_is_the_largest_one_unless_that_is_rare():
    def units(rewards, discount=0.9):
        return 1 / after(np.zeros((len(rewards), 1, 1)), np.array(rewards)[:, None], discount)[1]

    np.testing.assert_allclose(units([0.0, 0, -2, 0, 2, 1]), [1, 1, 2, 2, 2, 2])
    assert units([1.0] * 4999 + [-1000.0])[-1] == pytest.approx(201**0.5, rel=1e-3)
    assert units([0.001] * 500 + [100.0] * 500)[-1] >= 80
    assert 8 <= units([1.0] * 3000, 0.999)[-1] <= 10.01  # Values of 1,000 are at most 125 units.
