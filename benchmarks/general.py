"""The general settings on tasks that they were never tuned on, as a Markdown table.

python benchmarks/general.py [ALGO]...
"""

import sys

import jax
import numpy as np

import pdrl

SEEDS = 4
ALGORITHMS = ("qrc", "pd-q", "dqn", "pqn", "ac", "ppo")
UNSEEN = (
    *("Catch-bsuite", "FourRooms-misc", "FrozenLake-misc", "Reacher-misc", "PointRobot-misc"),
)
PHYSICS = {
    "CartPole-v1": {"gravity": 20.0, "length": 1.0},
    "Pendulum-v1": {"g": 5.0, "m": 1.5},
}
UNITS = (1.0, 100.0, 0.01)


def in_units(name):
    """A task whose parameter `unit` multiplies its observations and rewards."""
    import gymnax
    from flax import struct

    env, params = gymnax.make(name)

    @struct.dataclass
    class Params(type(params)):
        unit: float = 1.0

    class Scaled(type(env)):
        def reset_env(self, key, params):
            obs, state = super().reset_env(key, params)
            return params.unit * obs, state

        def step_env(self, key, state, action, params):
            obs, state, reward, *rest = super().step_env(key, state, action, params)
            return params.unit * obs, state, params.unit * reward, *rest

    return Scaled(), Params()


def untrained(env, settings):
    """The return of a uniformly random policy."""
    algo, key = pdrl.make("pd-eval", env, **settings), jax.random.key(0)
    return np.mean(pdrl.evaluate(algo, key, algo.init(key), 1000))


def rows(label, env, names, settings, units=()):
    grid = {"unit": units} if units else None
    algos = [pdrl.make(name, env, preset="general", **settings) for name in names]
    scores = pdrl.sweep(algos, SEEDS, grid, evals=1).scores().median("seed")
    floor = untrained(env, settings)
    for i, unit in enumerate(units or [1]):
        found = (scores.isel(unit=i) / unit if units else scores).values
        cells = " | ".join(f"{x:.3g}" if abs(x) < 100 else f"{x:.0f}" for x in (floor, *found))
        print(f"| {label}{f', in units of {unit:g}' * (unit != 1)} | {cells} |", flush=True)


if __name__ == "__main__":
    pdrl.use_cpu_cores()
    names = sys.argv[1:] or ALGORITHMS
    print("| task | random |", " | ".join(f"`{name}`" for name in names), "|")
    print("| --- " * (len(names) + 2) + "|")
    for task in UNSEEN:
        rows(task, task, names, {})
    for task, physics in PHYSICS.items():
        rows(f"{task} with other physics", in_units(task), names, physics, UNITS)
