"""Tasks and logs whose rewards or observations are unlike the built-in ones'."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

import pdrl

# The mean of 20 absolute values of a standard normal.
BEST_RETURN = 20 * np.sqrt(2 / np.pi)


@struct.dataclass
class SignState(environment.EnvState):
    x: jax.Array


@struct.dataclass
class SignParams(environment.EnvParams):
    max_steps_in_episode: int = 20
    unit: float = 1.0
    cost: float = 0.0


class Sign(environment.Environment):
    """Action 1 pays x[0], and action 0 pays -x[0]. Action 2 costs `cost` where x[1] > 2.

    `show(key, x)` gives the observation of x, which is standard normal in two dimensions.
    """

    def __init__(self, show=lambda key, x: x):
        self.show = show

    @property
    def default_params(self):
        return SignParams()

    def reset_env(self, key, params):
        x_key, show_key = jax.random.split(key)
        x = jax.random.normal(x_key, (2,))
        return self.show(show_key, x), SignState(time=0, x=x)

    def step_env(self, key, state, action, params):
        penalty = params.cost * (state.x[1] > 2)
        reward = params.unit * jnp.where(action == 2, -penalty, state.x[0] * (2 * action - 1))
        obs, after = self.reset_env(key, params)
        return obs, after.replace(time=state.time + 1), reward, False, {}

    def action_space(self, params):
        return spaces.Discrete(3)


def lock(shaping, goal, size=40):
    """Action 1 moves on, for `shaping`, and action 0 moves back. The last move pays `goal`."""
    states = np.arange(size + 1)
    transitions = np.zeros((size + 1, 2, size + 1))
    transitions[states, 0, np.maximum(states - 1, 0)] = 1
    transitions[states, 1, np.minimum(states + 1, size)] = 1
    rewards = np.outer(np.where(states == size - 1, goal, shaping), [0, 1])
    start, end = states == 0, states == size
    return pdrl.FiniteMDP(transitions, rewards, start, end, max_steps_in_episode=60)


def sign_log(size=20_000, seed=0):
    """Observations, actions and rewards of one-step episodes of `Sign`, with two actions."""
    rng = np.random.default_rng(seed)
    x, action = rng.normal(size=(size, 2)), rng.integers(2, size=size)
    return x, action, x[:, 0] * (2 * action - 1)


def one_step(obs, action, reward):
    return pdrl.Dataset(obs, action, reward, obs, np.ones(len(action), bool))


def q_table(algo, state, observations):
    return np.array([algo.q_values(state, obs) for obs in observations])
