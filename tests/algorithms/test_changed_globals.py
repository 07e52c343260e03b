"""Functions that read data from outside give its present results each time `make` is called."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Counter, counter, train
from sweep_toys import walk

import pdrl
from pdrl.sweeps.experiment import Experiment

KEY = jax.random.key(0)
TABLE = np.array([1.0, 0.0])
SMALL = {"total_steps": 300, "num_envs": 1, "buffer_size": 256, "gamma": 0.5}


@pytest.fixture(autouse=True)
def first_table():
    TABLE[:] = 1, 0


def from_table(obs):
    return jnp.asarray(TABLE)


def test_a_policy_s_value_follows_its_table():
    def value():
        env = counter(bonus=1.0, clock_rate=0.0)
        learner = pdrl.TD(pdrl.Evaluation(from_table), lr=0.05)
        algo = pdrl.make("dqn", env, learner=learner, primal=table_network, behaviour=even, **SMALL)
        return algo.q_values(train(algo, 1000), [0.0])

    def even(obs):
        return jnp.full(2, 0.5)

    def table_network(key):
        return pdrl.Linear(constant, 1, 2)

    def constant(obs):
        return jnp.ones(1)

    np.testing.assert_allclose(value(), [2, 3], atol=0.1)
    TABLE[:] = 0, 1
    np.testing.assert_allclose(value(), [3, 4], atol=0.1)


@pytest.mark.parametrize("policy", [from_table, jax.jit(from_table)], ids=["plain", "jitted"])
def test_policy(policy):
    def actions():
        algo = pdrl.make("pd-eval", "CartPole-v1", policy=policy, hidden=(), buffer_size=256)
        return algo.act(KEY, algo.init(KEY), np.zeros(4))

    assert actions() == 0
    TABLE[:] = 0, 1
    assert actions() == 1


def test_behaviour_as_an_axis():
    base = pdrl.make("dqn", counter(bonus=1.0), network="linear", **SMALL)

    def collected():
        (algo,) = Experiment(base, grid={"behaviour": [from_table]}).algos
        return algo.step(KEY, train(algo, 8))[1]["train_return"]

    assert collected() == 3
    TABLE[:] = 0, 1
    assert collected() == 6


def test_a_sweep_s_metric():
    metrics = {"first": lambda algo, state: from_table(None)[0]}
    for first in (1, 4):
        TABLE[0] = first
        assert pdrl.sweep(walk(), evals=1, metrics=metrics).metrics["first"].item() == first


def test_a_network_s_factory():
    def primal(key):
        return jax.tree.map(lambda weight: weight + TABLE, pdrl.Tabular(1, 2))

    def values():
        algo = pdrl.make("dqn", pdrl.FiniteMDP(np.ones((1, 2, 1)), np.ones((1, 2))), primal=primal)
        algo = algo.replace(reward_scale=1.0)
        return algo.q_values(algo.init(KEY), 0).tolist()

    assert values() == [1, 0]
    TABLE[:] = 5, 7
    assert values() == [5, 7]


def test_an_environment_s_closure():
    pay = np.array([1, 1])

    class Paying(Counter):
        def step_env(self, key, state, action, params):
            obs, state, _, *rest = super().step_env(key, state, action, params)
            return obs, state, jnp.asarray(pay)[action], *rest

    env = Paying()

    def returns():
        algo = pdrl.make("dqn", env, network="linear", **SMALL)
        task = algo.task
        reward = task.step(KEY, task.reset(KEY)[1], 0).reward
        return reward, pdrl.evaluate(algo, KEY, algo.init(KEY), 1)[0]

    assert returns() == (1, 3)
    pay[:] = 5
    assert returns() == (5, 15)


def test_only_a_change_makes_a_new_program():
    traced = []

    @jax.jit
    def use(algo):
        traced.append(TABLE[0])

    for first in (1, 1, 0, 1):
        TABLE[:] = first, 1 - first
        use(pdrl.make("pd-eval", counter(), policy=from_table))
    assert traced == [1, 0]
