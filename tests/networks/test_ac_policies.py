"""Policies and rollouts against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pdrl.networks.box import Box
from pdrl.networks.policies import GaussianPolicy, SoftmaxPolicy

KEY, OBS, INF = jax.random.key(0), jnp.zeros(1), np.inf
INTERVALS = [(-1.0, 1.0), (0.5, 7.0), (-3.0, INF), (-INF, 2.0), (-INF, INF), (-3.4e38, 3.4e38)]


def constant(mean, std, low=-INF, high=INF):
    return GaussianPolicy(
        lambda _: jnp.asarray(mean), lambda _: jnp.log(jnp.asarray(std)), low, high
    )


def test_saturated_tanh_has_the_right_log_prob_and_gradient():
    def log_prob(mean, draw):
        return constant(mean, [1.0], -1, 1).distribution(OBS).log_prob(draw)

    twenty = jnp.array([20.0])
    value, gradients = jax.value_and_grad(log_prob, (0, 1))(twenty, twenty)
    # 1 - tanh(20)^2 is 4 exp(-40) to within rounding.
    assert value == pytest.approx(40 - np.log(4) - np.log(2 * np.pi) / 2, abs=1e-4)
    np.testing.assert_allclose(np.ravel(gradients), [0, 2], atol=1e-6)


@pytest.mark.parametrize(("low", "high"), INTERVALS)
def test_density_integrates_to_one_and_gives_the_entropy(low, high):
    policy = constant([0.3], [0.6], [low], [high]).distribution(OBS)
    draws = jnp.linspace(-3, 3.6, 2001)[:, None]
    actions = np.asarray(policy.box.squash(draws), float)[:, 0]
    log_density = np.asarray(jax.vmap(policy.log_prob)(draws), float)
    assert np.trapezoid(np.exp(log_density), actions) == pytest.approx(1, abs=1e-3)
    entropy = jax.vmap(policy.entropy)(jax.random.normal(KEY, (20_000, 1))).mean()
    expected = -np.trapezoid(np.exp(log_density) * log_density, actions)
    assert entropy == pytest.approx(expected, abs=0.02)


def test_each_dimension_keeps_its_own_bounds():
    low, high = np.array(INTERVALS, np.float32).T
    box = Box.of(low, high)
    draws = jax.random.normal(KEY, (200, len(low)))
    np.testing.assert_allclose(box.unsquash(box.squash(draws)), draws, atol=1e-3)
    extreme = box.squash(1e4 * draws)
    assert np.all((low <= extreme) & (extreme <= high))
    np.testing.assert_allclose([extreme[:, 1].min(), extreme[:, 1].max()], [0.5, 7])
    assert np.isfinite(box.unsquash(extreme)).all()
    assert box.squash(jnp.zeros(len(low)))[1] == pytest.approx(3.75)


def test_bounds_in_the_wrong_order_are_refused():
    with pytest.raises(ValueError, match="low bound"):
        constant([0.0], [1.0], 2, 1)


def test_softmax_draws_have_its_probabilities_and_skip_masked_actions():
    p = np.array([0.1, 0, 0.6, 0.3])
    policy = SoftmaxPolicy(lambda _: jnp.log(p) + 5)
    actions = jax.vmap(policy.sample, (0, None))(jax.random.split(KEY, 20_000), OBS)
    np.testing.assert_allclose(np.bincount(actions) / 20_000, p, atol=0.01)
    assert not np.any(actions == 1)
    np.testing.assert_allclose(policy(OBS), p, atol=1e-6)
    assert policy.distribution(OBS).entropy(0) == pytest.approx(-p[p > 0] @ np.log(p[p > 0]), 1e-5)
