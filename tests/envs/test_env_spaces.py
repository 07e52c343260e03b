"""Actions stay inside their space, and observations outside theirs do not pass in silence."""

import equinox as eqx
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from probes import Counter, ProbeParams, ProbeState, train

import pdrl
from pdrl.envs.task import Task
from pdrl.networks.encoding import Flatten

KEY = jax.random.key(0)
QUICK = {"num_envs": 4, "total_steps": 800, "hidden": (8,)}
SETTINGS = {
    "dqn": {"lr": 0.03, "buffer_size": 800},
    "ppo": {"lr": 0.1, "rollout_steps": 20},
    "ac": {"rollout_steps": 20},
}


def quick(name, env):
    return pdrl.make(name, env, **QUICK, **SETTINGS[name])


class Strict(Counter):
    """Pays the sum of a legal action, and NaN for any other."""

    def __init__(self, space, low, high):
        self.space, self.low, self.high = space, np.array(low), np.array(high)

    def action_space(self, params):
        return self.space

    def step_env(self, key, state, action, params):
        assert action.shape == self.low.shape and action.dtype.kind in "iub"
        legal = jnp.all((action >= self.low) & (action <= self.high))
        state = ProbeState(time=state.time + 1)
        return self.show(state, params), state, jnp.where(legal, action.sum(), jnp.nan), True, {}


ACTIONS = {
    "box": Strict(spaces.Box(0, 3, (), jnp.int32), 0, 3),
    "start": Strict(gymnasium.spaces.Discrete(3, start=-1), -1, 1),
    "pair": Strict(
        spaces.Box(np.array([-2, 5]), np.array([0, 6]), (2,), jnp.int8), [-2, 5], [0, 6]
    ),
    "multi": Strict(gymnasium.spaces.MultiDiscrete([2, 3], start=[1, 1]), [1, 1], [2, 3]),
    "binary": Strict(gymnasium.spaces.MultiBinary(2), [0, 0], [1, 1]),
    "wide": Strict(spaces.Box(-3, 100, (2,), jnp.int32), [-3, -3], [100, 100]),
}


@pytest.mark.parametrize("space", ["box", "start", "pair", "multi", "binary"])
def test_every_legal_action_has_one_number(space):
    env = ACTIONS[space]
    task = Task.of(env)
    got = np.asarray(task.playable(jnp.arange(task.num_actions))).reshape(task.num_actions, -1)
    want = np.array(list(np.ndindex(*np.atleast_1d(env.high - env.low + 1)))) + env.low
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "name, space",
    [("dqn", "box"), ("dqn", "wide"), ("ac", "start")],
)
def test_the_best_legal_action_is_learned_and_played(name, space):
    env = ACTIONS[space]
    algo = quick(name, env)
    state = train(algo)
    np.testing.assert_array_equal(algo.act(KEY, state, [0.0]), env.high)
    np.testing.assert_array_equal(pdrl.evaluate(algo, KEY, state, 2), env.high.sum())


@pytest.mark.parametrize("space", ["pair", "wide"])
def test_drawn_actions_are_legal(space):
    env = ACTIONS[space]
    algo = quick("ppo", env)
    state = algo.init(KEY)
    draws = jax.vmap(lambda key: algo.sample(key, state, [0.0]))(jax.random.split(KEY, 200))
    assert draws.dtype == env.space.dtype and len(np.unique(draws)) >= 3
    assert (draws >= env.low).all() and (draws <= env.high).all()


def test_a_policy_is_not_played_where_actions_are_numbered_otherwise():
    algo = quick("dqn", ACTIONS["start"])
    with pytest.raises(ValueError, match="env has the actions 0 to 2, and the policy has -1 to 1"):
        pdrl.evaluate(algo, KEY, algo.init(KEY), env=Strict(spaces.Discrete(3), 0, 2))


class Showing(Counter):
    """Shows `shown[time]`, and pays for the action whose parity is the time's."""

    def __init__(self, space, shown, terminates=False):
        self.space, self.shown, self.terminates = space, np.asarray(shown), terminates

    @property
    def default_params(self):
        return ProbeParams(max_steps_in_episode=len(self.shown) - 1)

    def show(self, state, params):
        return jnp.asarray(self.shown)[state.time]

    def step_env(self, key, state, action, params):
        after = ProbeState(time=state.time + 1)
        ended = self.terminates & (after.time == len(self.shown) - 1)
        return self.show(after, params), after, 1.0 * (action == state.time % 2), ended, {}

    def observation_space(self, params):
        return self.space


@pytest.mark.parametrize(
    "shown", [[0, 3, 1], [0, -1, 1], [7, 0, 1], [0, 1, 3], [0.0, 1.5, 1.0]], ids=str
)
def test_an_undeclared_category_spoils_a_reward(shown):
    task = Task.of(Showing(spaces.Discrete(3), shown))
    first = task.step(KEY, task.reset(KEY)[1], 0)
    assert np.isnan(first.reward + task.step(KEY, first.env_state, 0).reward)


def test_an_undeclared_category_flags_the_run():
    with pytest.warns(UserWarning, match="1 of 1 runs diverged"):
        result = pdrl.sweep(quick("dqn", Showing(spaces.Discrete(3), [0, 3, 1])), evals=1)
    assert result.metrics["diverged"].all() and result.metrics["final_return"].isnull().all()


@pytest.mark.parametrize(
    "space, shown, network",
    [
        (spaces.Discrete(2), [False, True, False], "mlp"),
        (spaces.Discrete(2), [False, True, False], "tabular"),
        (spaces.Box(0, 1, (2,), bool), [[False, True], [True, True], [False, False]], "mlp"),
        (gymnasium.spaces.Discrete(2, start=-1), [-1, 0, -1], "linear"),
    ],
)
def test_bools_and_shifted_categories_are_told_apart(space, shown, network):
    env = Showing(space, shown, terminates=True)
    algo = pdrl.make("dqn", env, network=network, total_steps=800, num_envs=4, **SETTINGS["dqn"])
    state = train(algo)
    assert [algo.act(KEY, state, obs) for obs in shown[:2]] == [0, 1]


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_what_is_shown_after_termination_has_no_effect(name):
    class Ending(Showing):
        def show(self, state, params):
            return jnp.where(state.time == 2, params.clock_rate, state.time)[None]

    algo = quick(name, Ending(spaces.Box(0, 2, (1,)), [0, 1, 2], terminates=True))

    def trained(last):
        changed = eqx.tree_at(lambda a: a.task.params.clock_rate, algo, np.array(last, np.float32))
        return train(changed, 10 if name != "dqn" else None).without_experience()

    plain = trained(2.0)
    for last in (np.nan, np.inf, -3e38):
        assert eqx.tree_equal(trained(last), plain)


def test_categories_are_counted_from_their_start():
    task = Task.of(Showing(gymnasium.spaces.Discrete(3, start=7), [7, 9, 6]))
    assert [task.observations.are_declared(jnp.array(x)) for x in (6, 7, 9, 10)] == [0, 1, 1, 0]
    np.testing.assert_array_equal(Flatten((3,), task.observations.starts)(9), [0, 0, 1])


def test_a_marker_after_termination_is_fine_but_nan_at_a_time_out_is_kept():
    marked = Task.of(Showing(spaces.Discrete(2), [0, -1], terminates=True))
    for step in (marked.step, marked.step_without_reset):
        assert step(KEY, marked.reset(KEY)[1], 0).reward == 1
    cut = Task.of(Showing(spaces.Box(0, 1, ()), [0.0, np.nan]))
    assert np.isnan(cut.step(KEY, cut.reset(KEY)[1], 0).final_obs)
