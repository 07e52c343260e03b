import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import train

import pdrl

KEY = jax.random.key(0)


def filled(replay, size, width):
    """A buffer whose transition number i has a reward of i."""
    rewards = jnp.arange(size, dtype=float).reshape(-1, width)
    steps = pdrl.Step(rewards, 0 * rewards, rewards, rewards < 0, rewards < 0, rewards)

    def add(state, i):
        return replay.add(state, jax.tree.map(lambda x: x[i], steps), i), None

    first = replay.init(jax.tree.map(lambda x: x[0], steps))
    return jax.lax.scan(add, first, jnp.arange(len(rewards)))[0], len(rewards) - 1


@pytest.mark.parametrize("capacity, size, width", [(8, 6, 2), (2000, 1200, 4), (40, 100, 5)])
def test_draws_follow_the_priorities_and_weights_undo_them(capacity, size, width):
    replay = pdrl.PrioritisedReplay(capacity, 1, priority_exponent=0.8)
    state, iteration = filled(replay, size, width)
    kept = min(size, capacity)
    residuals = 1e3 * np.random.default_rng(0).exponential(size=kept)
    state = replay.reprioritise(state, jnp.arange(kept), -residuals)
    batch, index = jax.vmap(lambda key: replay.sample(key, state, iteration, 0.9))(
        jax.random.split(KEY, 100_000)
    )
    priority = (residuals / residuals.mean() + 0.1) ** 0.8
    expected = priority / priority.sum()
    shares = np.bincount(index.ravel(), minlength=kept) / index.size
    assert np.all(np.abs(shares - expected) < 5 * np.sqrt(expected / index.size))
    np.testing.assert_allclose(batch.weight, 1 / (kept * expected[index]), rtol=1e-4)
    mean = np.mean(batch.weight * batch.reward)
    assert mean == pytest.approx(size - (kept + 1) / 2, rel=0.02)


@pytest.mark.trains
def test_the_fixed_point_is_kept_unless_the_weights_are_switched_off():
    # A tenth of the moves pay 10, and those have the large residuals.
    transitions = np.tile([0.9, 0.1], (2, 1, 1))
    mdp = pdrl.FiniteMDP(transitions, np.tile([0.0, 10.0], (2, 1, 1)))
    algo = pdrl.make("dqn", mdp, gamma=0.0, prioritised=True, total_steps=40_000)
    assert algo.q_values(train(algo), 0)[0] == pytest.approx(1, abs=0.1)
    biased = algo.replace(importance_exponent=0)
    assert biased.q_values(train(biased), 0)[0] > 1.5


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"priority_exponent": 0.3}, "priority_exponent has no effect.*prioritised=True"),
        ({"prioritised": True, "buffer_size": 0}, "needs a buffer"),
        ({"prioritised": True, "rollout_steps": 8}, "prioritised has no effect.*replay"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        pdrl.make("qrc", "CartPole-v1", **settings)
