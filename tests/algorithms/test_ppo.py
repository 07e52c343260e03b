import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from probes import counter, train

import pdrl
from pdrl.learners.clipped_actor import ClippedActor, PolicyBatch, standardised
from pdrl.networks.policies import Constant

KEY = jax.random.key(0)


def test_the_clipped_step_matches_its_closed_form():
    rng = np.random.default_rng(0)
    logits, action, advantage = rng.normal(size=3), rng.integers(3, size=40), rng.normal(size=40)
    chance, ratio = np.exp(logits) / np.exp(logits).sum(), rng.uniform(0.5, 1.5, 40)
    unit = (advantage - advantage.mean()) / advantage.std()
    earns = np.where(unit > 0, ratio < 1.2, ratio > 0.8)
    gain = np.mean((earns * ratio * unit)[:, None] * (np.eye(3)[action] - chance), 0)
    entropy_slope = -chance * (np.log(chance) - chance @ np.log(chance))

    learner = ClippedActor(lr=0.5, optimizer=optax.sgd, entropy_bonus=0.1)
    state = learner.init(pdrl.SoftmaxPolicy(Constant(jnp.asarray(logits))))
    batch = PolicyBatch(np.zeros(40), action, np.log(chance[action] / ratio), advantage)
    state, metrics = learner.step(KEY, state, batch)
    expected = logits + 0.5 * (gain + 0.1 * entropy_slope)
    np.testing.assert_allclose(state.actor.logits.value, expected, atol=1e-5)
    assert metrics["clipped_share"] == pytest.approx(np.mean(abs(ratio - 1) > 0.2))


@pytest.mark.parametrize("advantages", [[3.0], [0.1] * 7])
def test_equal_advantages_become_zeros(advantages):
    np.testing.assert_array_equal(standardised(jnp.array(advantages)), 0)


@pytest.mark.trains
def test_a_continuous_policy_nears_the_regulator_s_optimum():
    algo = pdrl.make("ppo", "LQR-pdrl", total_steps=100_000, gamma=0.9)
    state, env, params = train(algo), algo.task.env, algo.task.env.default_params
    excess = env.excess_cost(params, lambda key, obs: algo.act(key, state, obs), KEY, 256)
    assert excess < 0.1 * env.riccati(params).cost  # It starts at 3 times that cost.


@pytest.mark.parametrize("size", ["scalar", 1])
def test_your_own_critic_may_give_a_scalar_or_one_value(size):
    algo = pdrl.make(
        "ppo",
        counter(terminate_at=1, base_reward=5.0),
        total_steps=20_000,
        critic=lambda key: eqx.nn.MLP(1, size, 8, 1, key=key),
    )
    assert algo.value(train(algo), [0.0]) == pytest.approx(5, rel=0.02)


def test_action_values_are_refused_with_what_to_call():
    algo = pdrl.make("ppo", counter())
    with pytest.raises(TypeError, match=r"value\(state, obs\)"):
        algo.q_values(algo.init(KEY), [0.0])


def test_a_minibatch_of_one_is_refused():
    with pytest.raises(ValueError, match=r"batch_size.* at least 2"):
        pdrl.sweep(pdrl.make("ppo", counter(), batch_size=1))
