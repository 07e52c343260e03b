"""`episodes`, `train_return` and `episode_length`, from a step and from a sweep."""

import chex
import jax
import numpy as np
import pytest
from probes import counter

import pdrl

KEY = jax.random.key(0)
NAMES = ("episodes", "train_return", "episode_length")
NONE_YET = (0, np.nan, np.nan)


def reported(algo, iterations, seed=0):
    """A row of `NAMES` for each iteration, with the keys that a sweep uses."""
    init, training, _ = jax.random.split(jax.random.key(seed), 3)
    state, rows = algo.init(init), []
    for i in range(iterations):
        state, metrics = algo.step(jax.random.fold_in(training, i), state)
        chex.assert_tree_all_finite(state)
        rows.append([metrics[name] for name in NAMES])
    return np.array(rows)


def small(name, env, **settings):
    return pdrl.make(name, env, hidden=(2,), num_envs=2, batch_size=2, **settings)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("dqn", {"buffer_size": 8}, [NONE_YET, NONE_YET, (2, -6, 3), (0, -6, 3)]),
        ("pqn", {"rollout_steps": 2}, [NONE_YET, (2, -6, 3), (2, -6, 3), (0, -6, 3)]),
        ("ppo", {"rollout_steps": 7}, [(4, -6, 3), (4, -6, 3), (6, -6, 3)]),
        ("ac", {"rollout_steps": 4, "target_updates": 3, "restart": True}, [(6, -6, 3)] * 2),
    ],
)
def test_a_step_reports_the_episodes_that_ended_in_it(name, settings, expected):
    algo = small(name, counter(base_reward=-2.0), **settings)
    np.testing.assert_array_equal(reported(algo, len(expected)), expected)


def test_the_means_are_over_the_episodes_that_ended_and_no_others():
    collector = pdrl.Collector(counter(bonus=10.0, max_steps_in_episode=1), 3)
    environments = collector.init(KEY)
    for actions, mean in [([[0, 0, 1], [1, 1, 0]], 6), ([[1, 1, 1]], 11)]:
        for action in actions:
            environments, _ = collector.step(KEY, environments, np.array(action))
        environments, metrics = collector.report(environments)
        assert [metrics[name] for name in NAMES] == [3 * len(actions), mean, 1]


def test_acrobot_has_no_return_until_an_episode_ends_and_that_is_no_failure():
    algo = small("dqn", "Acrobot-v1", buffer_size=8, total_steps=160, warmup_steps=4, n_step=1)
    events = []
    grid = {"max_steps_in_episode": [30, 500]}
    result = pdrl.sweep(algo, 1, grid, evals=8, episodes=1, callback=events.append)
    short = result.metrics.sel(max_steps_in_episode=30, seed=0)
    np.testing.assert_array_equal(short["train_return"], [np.nan] * 2 + [-30] * 6)
    np.testing.assert_array_equal(short["episodes"], [0, 0, 2, 0, 0, 2, 0, 0])
    seen = [event.metrics["episode_length"] for event in events if event.run == 0]
    np.testing.assert_array_equal(seen, [np.nan] * 2 + [30] * 6)
    assert not result.metrics["diverged"].any()
    np.testing.assert_array_equal(result.scores("train_return"), [[-30], [np.nan]])
    assert "failed" not in str(result.plot_curves("train_return").get_legend_handles_labels()[1])


def test_a_sweep_weights_each_episode_alike():
    algo = small("pqn", "CartPole-v1", rollout_steps=16, total_steps=32 * 20, epsilon_end=1)
    count, mean, _ = reported(algo, 20).T.reshape(3, 2, 10)
    assert len(np.unique(count)) > 2
    metrics = pdrl.sweep(algo, evals=2, episodes=1).metrics.sel(seed=0)
    expected = np.nansum(count * mean, 1) / count.sum(1)
    np.testing.assert_allclose(metrics["train_return"], expected, rtol=1e-6)
    np.testing.assert_array_equal(metrics["episodes"], count.sum(1))
