"""The sweeps under tests/data/format1, as the calls that a user made, and what is asked of them."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

import pdrl

REPLAY = {"hidden": (4,), "total_steps": 400, "num_envs": 4, "batch_size": 8, "buffer_size": 128}
ROLLOUTS = {"hidden": (4,), "total_steps": 384, "num_envs": 4, "rollout_steps": 16}
CRITIC = ROLLOUTS | {"critic_steps": 4, "batch_size": 8, "target_updates": 1}
TABLE_UNITS = np.array([0.01, 1000], np.float32)


@struct.dataclass
class TableState(environment.EnvState):
    table: jax.Array


class Table(environment.Environment):
    """Three rows of two features in very different units. It pays to name the first one's sign."""

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=10)

    def reset_env(self, key, params):
        table = (1 + jax.random.normal(key, (3, 2))) * TABLE_UNITS
        return table, TableState(time=0, table=table)

    def step_env(self, key, state, action, params):
        reward = 30 * jnp.sign(state.table[0, 0]) * (2 * action - 1)
        table, _ = self.reset_env(key, params)
        return table, TableState(time=state.time + 1, table=table), reward, False, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(-np.inf, np.inf, (3, 2))


def log():
    """Made by arithmetic, so that no library's random numbers can change it."""
    row = np.arange(65)
    obs = np.stack([row * 7 % 13 / 4, 100.0 + row * 5 % 11 * 16], 1)
    actions = row[:-1] % 3
    return pdrl.Dataset(
        obs[:-1], actions, 8 * obs[:-1, 0] * (actions - 1), obs[1:], row[1:] % 8 == 0
    )


def general(name, env, **settings):
    return pdrl.make(name, env, preset="general", **settings)


def on_the_log():
    sizes = {"hidden": (4,), "total_steps": 100, "batch_size": 8}
    return [general(name, log(), **sizes) for name in ("qrc", "pd-eval")]


class Shrinking(eqx.Module):
    """A learner of a user's own, whose update shrinks the weights."""

    class State(NamedTuple):
        primal: Any

    def init(self, primal):
        return self.State(primal)

    def step(self, key, state, batch):
        return jax.tree.map(lambda x: 0.99 * x, state), {"reward": batch.reward.mean()}


def with_own_code():
    def critic(key):
        return eqx.nn.MLP(4, "scalar", 4, 1, key=key)

    return [
        general("ppo", "CartPole-v1", batch_size=32, critic=critic, **ROLLOUTS),
        general("dqn", "CartPole-v1", learner=Shrinking(), **REPLAY),
    ]


# For each folder, the algorithms and the other arguments of its sweep.
SWEEPS = {
    "replay": (
        lambda: [
            general(name, "CartPole-v1", **REPLAY)
            for name in ("qrc", "dqn", "pd-q", "pd-soft-q", "pd-eval")
        ],
        {},
    ),
    "rollouts": (
        lambda: [general(n, "CartPole-v1", batch_size=32, **ROLLOUTS) for n in ("pqn", "ppo")],
        {},
    ),
    "continuous": (
        lambda: [
            general("ac", "Pendulum-v1", **CRITIC),
            general("ppo", "Pendulum-v1", batch_size=32, **ROLLOUTS),
        ],
        {},
    ),
    "saddle-point-critic": (
        lambda: general("ac", "CartPole-v1", critic_learner="saddle-point", **CRITIC),
        {},
    ),
    "catch": (lambda: general("qrc", "Catch-bsuite", **REPLAY), {}),
    "table": (lambda: general("qrc", (Table(), Table().default_params), **REPLAY), {}),
    "pixels": (lambda: general("qrc", "Breakout-MinAtar", **REPLAY | {"hidden": (2,)}), {}),
    "dataset": (on_the_log, {"seeds": 2}),
    "settings": (
        lambda: pdrl.make("pd-q", "CartPole-v1", preset="paper", **REPLAY),
        {"seeds": [3, 5], "grid": {"primal_lr": [1e-3, 1e-2], "gravity": [4.9, 9.8]}},
    ),
    "own-code": (with_own_code, {}),
    "unfinished": (lambda: general("dqn", "CartPole-v1", **REPLAY), {"seeds": 6}),
}
NEED_THEIR_CODE = ("table", "dataset", "own-code")


def sweep(name, out, **more):
    algos, arguments = SWEEPS[name]
    return pdrl.sweep(algos(), out=out, evals=2, episodes=2, **arguments | more)


def load(name, folder):
    return pdrl.load(folder, SWEEPS[name][0]() if name in NEED_THEIR_CODE else None)


def answers(result, where, observations):
    """One run's actions at these observations, and its values if its algorithm gives any."""
    algo, state, policy = result.algorithm(**where), result.state(**where), result.policy(**where)
    functions = {"actions": lambda obs: policy(obs, key=jax.random.key(0))}
    if algo.name == "ppo":
        functions["values"] = lambda obs: algo.value(state, obs)
    elif algo.task.num_actions is not None:
        functions["values"] = lambda obs: algo.q_values(state, obs)
    return {n: np.array([f(obs) for obs in observations]) for n, f in functions.items()}
