"""An algorithm that compiles at once and has known answers, for testing what surrounds one."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from pdrl.algorithms.base import Algorithm, State

import pdrl
from pdrl.core.module import Module
from pdrl.core.settings import count, function, real
from pdrl.envs.observations import Observations
from pdrl.exact import diagnostics


class Logged(Module):
    """Stands where a dataset does: arrays, and nothing to be evaluated in."""

    rows: Any
    name, label, interactive = None, "logged", False

    @property
    def parameters(self):
        return {}

    @property
    def observations(self):
        return Observations.of(jnp.zeros(()), None)


class WalkState(State):
    position: jax.Array
    key: jax.Array
    nothing: jax.Array


class Walk(Algorithm):
    """A random walk that moves by `drift + noise * normal` a step, and recalls past positions."""

    drift: Any = real(1.0)
    noise: Any = real(1.0)
    buffer_size: int = count(4)
    batch_size: int = count(1)
    bend: Any = function(None)

    def init(self, key):
        experience = jnp.zeros(self.buffer_size)
        return WalkState(jnp.zeros((), jnp.int32), experience, jnp.zeros(()), key, jnp.zeros(0))

    def step(self, key, state):
        slot = state.iteration % self.buffer_size
        draw = jnp.sort(jax.random.normal(key, (self.batch_size,)))[self.batch_size // 2]
        position = state.position + self.drift + self.noise * draw
        position = self.bend(position) if self.bend else position
        after = dataclasses.replace(
            state,
            iteration=state.iteration + 1,
            experience=state.experience.at[slot].set(position),
            position=position,
        )
        return after, {"drift_seen": self.drift, "past_error": state.experience[slot]}

    def act(self, key, state, obs):
        return state.position


def _unless_a_walk(for_sweep):
    return lambda algo, state: {} if isinstance(algo, Walk) else for_sweep(algo, state)


# A walk has no values whose error a sweep could estimate.
diagnostics.for_sweep = _unless_a_walk(diagnostics.for_sweep)
DATA = Logged(np.arange(100, dtype=np.float32))
POSITION = {"position": lambda algo, state: state.position}


def walk(task=DATA, **settings):
    return Walk(name="walk", task=task, total_steps=100).replace(**settings)


def small(name="pd-q", env="CartPole-v1", **settings):
    sizes = {"hidden": (8,), "total_steps": 60, "warmup_steps": 10, "buffer_size": 32}
    if name == "dqn" and "primal" in settings:
        del sizes["hidden"]
    return pdrl.make(name, env, preset="paper", batch_size=8, **sizes | settings)


def labelled(final, diverged=None, **axes):
    """Metrics like a sweep's, with these final returns over `axes` and seeds. NaN is unfinished."""
    final = np.asarray(final, float)
    diverged = np.zeros(final.shape, bool) if diverged is None else np.asarray(diverged, bool)
    finished, dims = ~np.isnan(final), [*axes, "seed"]
    curve = np.stack([np.zeros(final.shape), np.where(diverged, np.nan, final)], -1)
    variables = {
        "return": ([*dims, "step"], curve),
        "cost": ([*dims, "step"], -curve),
        "evaluated": ([*dims, "step"], np.stack([np.ones_like(finished), finished], -1)),
        "finished": (dims, finished),
        "diverged": (dims, diverged),
        "diverged_step": (dims, np.where(diverged, 15, np.nan)),
        "solved_at": (dims[:-1], np.full(final.shape[:-1], 5.0)),
    }
    coords = axes | {"seed": np.arange(final.shape[-1]), "step": [10, 20]}
    return pdrl.Result(xr.Dataset(variables, coords, {"title": "made up"}), None, None)
