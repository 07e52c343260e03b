"""The fitted critic and the normalised actor, called alone."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pdrl
from pdrl.learners.fitted_critic import FittedCritic
from pdrl.learners.normalised_actor import NormalisedActor
from pdrl.networks.policies import GaussianPolicy, SoftmaxPolicy

KEY = jax.random.key(0)
ONE_ACTION = pdrl.Evaluation(lambda obs: jnp.ones(1))


class Constant(eqx.Module):
    value: jax.Array

    def __call__(self, *inputs):
        return self.value


def table(values):
    return eqx.tree_at(lambda t: t.table, pdrl.Tabular(*np.shape(values)), jnp.asarray(values))


def visits(obs, action):
    zeros = jnp.zeros(len(action))
    return pdrl.Transition(jnp.asarray(obs), jnp.asarray(action), zeros, zeros, jnp.asarray(obs))


def gaussian(mean, log_std, *bounds):
    return GaussianPolicy(Constant(jnp.array([mean])), Constant(jnp.array([log_std])), *bounds)


def gradient(learner, policy, batch, **more):
    """d, from the step's direction and the length that it reports. The box's entries are 0."""
    state, metrics = learner.step(KEY, learner.init(policy), batch, **more)
    moved = jax.tree.map(
        jnp.subtract, *(eqx.filter(p, eqx.is_inexact_array) for p in (state.actor, policy))
    )
    step = np.concatenate([np.ravel(x) for x in jax.tree.leaves(moved)])
    return step / learner.lr * metrics["actor_grad_norm"]


def test_each_target_update_applies_the_bellman_operator_once():
    learner = FittedCritic(
        pdrl.Evaluation(lambda obs: jnp.array([0.25, 0.75])),
        steps=200,
        lr=1.0,
        target_updates=3,
        average=False,
    )
    rng = np.random.default_rng(0)
    for _ in range(5):
        reward, successor = rng.normal(size=(3, 2)), rng.integers(3, size=(3, 2))
        expected = q = rng.normal(size=(3, 2)).astype(np.float32)
        for _ in range(3):
            expected = reward + 0.9 * (expected @ [0.25, 0.75])[successor]
        obs, action = np.indices((3, 2)).reshape(2, -1)
        batch = pdrl.Transition(obs, action, reward.ravel(), np.full(6, 0.9), successor.ravel())
        state, _ = learner.step(KEY, learner.init(table(q)), batch)
        np.testing.assert_allclose(state.primal.table, expected, atol=1e-5)


def test_lambda_returns_bootstrap_at_a_time_out_and_stop_at_a_termination():
    learner = FittedCritic(ONE_ACTION, steps=60, lr=1.0, average=False, trace_decay=1.0)
    column = lambda *x: jnp.array(x)[:, None]  # noqa: E731
    batch = pdrl.Transition(
        obs=column(0, 1, 2),
        action=column(0, 0, 0),
        reward=column(1.0, 1.0, 1.0),
        discount=column(0.5, 0.5, 0.0),
        next_obs=column(1, 3, 3),
        truncated=column(False, True, False),
    )
    state, _ = learner.step(KEY, learner.init(table([[0.0], [0.0], [0.0], [4.0]])), batch)
    np.testing.assert_allclose(state.primal.table[:3, 0], [2.5, 3, 1])


def test_the_default_rate_and_the_average_follow_the_closed_form():
    # One sample with target 1: the iterates are 1 - (1 - 1 / sqrt(L)) ** i.
    learner = FittedCritic(ONE_ACTION, steps=16)
    batch = visits([0], [0])._replace(reward=jnp.ones(1))
    state, _ = learner.step(KEY, learner.init(pdrl.Tabular(1, 1)), batch)
    assert state.primal.table[0, 0] == pytest.approx(np.mean(1 - 0.75 ** np.arange(1, 17)))


@pytest.mark.parametrize("fresh", [False, True])
def test_a_users_network_is_projected_layer_by_layer(fresh):
    def build(key):
        return eqx.nn.MLP(2, 1, 8, 2, activation=lambda x: jnp.tanh(x), key=key)

    learner = FittedCritic(
        ONE_ACTION,
        20,
        0.1,
        optimizer=optax.adam,
        radius=0.05,
        average=False,
        fresh=build if fresh else None,
    )
    state = first = learner.init(build(KEY))
    batch = visits(np.ones((3, 2)), [0, 0, 0])._replace(reward=jnp.full(3, 100.0))
    centres = []
    for key in jax.random.split(KEY, 2):
        state, _ = learner.step(key, state, batch)
        layers = state.primal.arrays.layers, state.initial.arrays.layers
        for now, centre in zip(*layers, strict=True):
            moved = np.append(now.weight - centre.weight, now.bias - centre.bias)
            assert np.linalg.norm(moved) == pytest.approx(0.05, rel=1e-3)
        centres.append(centre.weight)
    assert np.array_equal(*centres) != fresh
    assert np.array_equal(centres[0], first.primal.arrays.layers[-1].weight) != fresh


@pytest.mark.parametrize("settings", [{}, {"baseline": True}, {"fresh_actions": 1}])
def test_softmax_gradient_is_the_exact_policy_gradient(settings):
    p, q, weights = np.array([0.2, 0.3, 0.5]), np.array([[1.0, -2, 4], [3, 0, -1]]), [1.0, 0.5]
    action = np.tile(np.repeat([0, 1, 2], [2, 3, 5]), 2)  # Each action as often as it is likely.
    obs = np.repeat([0, 1], 10)
    learner = NormalisedActor(table(q), lr=1.0, entropy_bonus=0.3, **settings)
    policy = SoftmaxPolicy(table(np.log([p, p])))
    found = gradient(learner, policy, visits(obs, action), weights=np.take(weights, obs))
    soft = q - 0.3 * np.log(p)
    expected = np.c_[weights] * p * (soft - np.c_[soft @ p]) / 2
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("baseline", "fresh_actions"), [(False, 0), (True, 0), (True, 1), (True, 2), (False, 3)]
)
def test_gaussian_gradient_is_unbiased(baseline, fresh_actions):
    # E[-(a - 1)^2] = -(mean - 1)^2 - std^2, and the entropy is log(std) plus a constant.
    learner = NormalisedActor(
        lambda obs, a: -((a[0] - 1) ** 2), 1.0, 0.0, baseline, fresh_actions, entropy_bonus=0.2
    )
    action = 0.25 + 0.5 * np.random.default_rng(0).normal(size=(100_000, 1))
    found = gradient(learner, gaussian(0.25, np.log(0.5)), visits(action, action))
    np.testing.assert_allclose(found, [1.5, -0.5 + 0.2, 0, 0], atol=0.03)


def test_draws_give_the_score_where_the_action_has_saturated():
    learner = NormalisedActor(Constant(jnp.array(3.0)), lr=1.0)
    batch, draws = visits([0], [[2.0]]), jnp.array([[20.5]])
    found = gradient(learner, gaussian(20.0, 0.0, -1, 2), batch, draws=draws)
    np.testing.assert_allclose(found, 3 * np.array([0.5, 0.5**2 - 1, 0, 0]), atol=1e-4)


@pytest.mark.parametrize(
    ("value", "baseline", "fresh_actions"), [(0.0, False, 0), (3.0, True, 0), (0.1, True, 3)]
)
@pytest.mark.parametrize("continuous", [False, True])
def test_a_zero_gradient_leaves_the_actor_unchanged(continuous, value, baseline, fresh_actions):
    # With a baseline, the advantage of one sample, or of equal ones, is exactly 0.
    critic = Constant(jnp.full(() if continuous else 3, value))
    policy = gaussian(0.2, 0.0, -1, 2) if continuous else SoftmaxPolicy(table([[0.1, 0.7, -0.4]]))
    learner = NormalisedActor(critic, 1.0, baseline=baseline, fresh_actions=fresh_actions)
    batch = visits([0], [[0.5]] if continuous else [1])
    state, metrics = learner.step(KEY, learner.init(policy), batch)
    jax.tree.map(np.testing.assert_array_equal, state.actor, policy)
    assert metrics["actor_grad_norm"] == 0


def test_step_length_depends_on_the_count_and_not_on_the_size_of_q():
    policy, batch = SoftmaxPolicy(pdrl.Tabular(1, 2)), visits([0], [0])
    state = NormalisedActor(table([[0.0, 0.0]]), 0.2).init(policy)
    for k, size in enumerate([1e-30, 1.0, 1e30], 1):
        before = state.actor.logits.table
        state, _ = NormalisedActor(table([[size, 0.0]]), 0.2, offset=4).step(KEY, state, batch)
        expected = 0.2 * 5 / (k + 4) * np.array([[1, -1]]) / np.sqrt(2)
        np.testing.assert_allclose(state.actor.logits.table - before, expected, rtol=1e-5)
    state, _ = NormalisedActor(table([[np.nan, 0.0]]), 0.2).step(KEY, state, batch)
    assert np.isnan(state.actor.logits.table).all()  # A broken critic must not pass for a flat one.


def test_mismatched_parts_are_named():
    learner = NormalisedActor(Constant(jnp.zeros(1)), 1.0)
    with pytest.raises(TypeError, match="actor must be a SoftmaxPolicy"):
        learner.init(pdrl.Tabular(1, 2))
    state = learner.init(gaussian(0.0, 0.0))
    with pytest.raises(TypeError, match="GaussianPolicy needs floats"):
        learner.step(KEY, state, visits([0], [1]))
    with pytest.raises(AssertionError, match=r"critic has shape \(1,\)"):
        learner.step(KEY, state, visits([0, 0], [[1.0], [2.0]]))
    with pytest.raises(AssertionError, match=r"weights has shape \(2, 1\)"):
        learner.step(KEY, state, visits([0, 0], [[1.0], [2.0]]), weights=jnp.ones((2, 1)))
