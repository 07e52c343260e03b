"""Tiny environments whose values are known, and helpers to train on them."""

import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class ProbeState(environment.EnvState):
    pass


@struct.dataclass
class ProbeParams(environment.EnvParams):
    max_steps_in_episode: int = 3
    terminate_at: int = 1000
    base_reward: float = 1.0
    bonus: float = 0.0  # paid for action 1
    clock_rate: float = 1.0  # 0 hides the time


class Counter(environment.Environment):
    """Shows the time, and pays `base_reward + bonus * action`."""

    @property
    def default_params(self):
        return ProbeParams()

    def reset_env(self, key, params):
        state = ProbeState(time=0)
        return self.show(state, params), state

    def step_env(self, key, state, action, params):
        state = ProbeState(time=state.time + 1)
        reward = params.base_reward + params.bonus * action
        return self.show(state, params), state, reward, state.time >= params.terminate_at, {}

    def show(self, state, params):
        return jnp.array([state.time * params.clock_rate], jnp.float32)

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Box(0, 1000, (1,))


COUNTER = Counter()


def counter(**params):
    return COUNTER, ProbeParams(**params)


@jax.jit
def _advance(algo, key, state, iterations):
    def body(i, state):
        return algo.step(jax.random.fold_in(key, i), state)[0]

    return jax.lax.fori_loop(0, iterations, body, state)


def train(algo, iterations=None, seed=0):
    """The state after some iterations. Algorithms that differ only in leaves share a compile."""
    init_key, key = jax.random.split(jax.random.key(seed))
    count = algo.num_iterations if iterations is None else iterations
    return _advance(algo, key, algo.init(init_key), count)
