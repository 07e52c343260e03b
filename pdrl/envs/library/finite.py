"""The ready finite MDPs. States are numbered from 0, and a terminal state comes last."""

import functools
from collections.abc import Callable

import gymnax
import numpy as np
import numpy.typing as npt

from pdrl.envs.finite import FiniteEnv
from pdrl.envs.generators import garnet, slippery_grid
from pdrl.envs.markov import iid
from pdrl.envs.mdp import FiniteMDP


def baird() -> FiniteMDP:
    """The target policy always moves to the last state, but states are drawn uniformly."""
    return FiniteMDP(np.eye(7)[np.full((7, 1), 6)], np.zeros((7, 1)), max_steps_in_episode=1)


def spiral() -> FiniteMDP:
    """Three states in a circle, with no reward."""
    transitions = (np.eye(3) + np.roll(np.eye(3), -1, axis=1)) / 2
    return FiniteMDP(transitions[:, None], np.zeros((3, 1)))


def a_split() -> FiniteMDP:
    """A leads to B or C by chance. B ends with reward 1, and C with 0."""
    to = np.eye(4)
    return _episodic([[(to[1] + to[2]) / 2], [to[3]], [to[3]]], [[0], [1], [0]], start=to[0])


def a_presplit() -> FiniteMDP:
    """The chance is in the start: A1 leads to B, and A2 to C."""
    to = np.eye(5)
    return _episodic(to[[[2], [3], [4], [4]]], [[0], [0], [1], [0]], start=(to[0] + to[1]) / 2)


def random_walk() -> FiniteMDP:
    """Five states in a row, with the actions left and right. The exits pay -1 and 1."""
    rewards = np.zeros((5, 2))
    rewards[0, 0], rewards[4, 1] = -1, 1
    to = np.eye(6)
    return _episodic([to[[i - 1, i + 1]] for i in range(5)], rewards, start=to[2], limit=1000)


def boyan_chain() -> FiniteMDP:
    """Each move advances by one or two states and pays -3, but the last state's pays -2."""
    to = np.eye(13)
    transitions = [[(to[i + 1] + to[min(i + 2, 12)]) / 2] for i in range(12)]
    return _episodic(transitions, [[-3]] * 11 + [[-2]], start=to[0])


def _episodic(
    transitions: npt.ArrayLike, rewards: npt.ArrayLike, start: np.ndarray, limit: int = 100
) -> FiniteMDP:
    """An MDP from the rows of all states but the last, which is terminal."""
    moves, pay = np.asarray(transitions), np.asarray(rewards)
    return FiniteMDP(
        np.pad(moves, ((0, 1), (0, 0), (0, 0))),
        np.pad(pay, ((0, 1), (0, 0))),
        start,
        terminal=np.arange(len(moves) + 1) == len(moves),
        max_steps_in_episode=limit,
    )


def _make(name: str, build: Callable[[], FiniteMDP], independent: bool) -> FiniteEnv:
    return FiniteEnv(name, iid(build()) if independent else build())


READY: dict[str, Callable[[], FiniteMDP]] = {
    "Baird": baird,
    "Spiral": spiral,
    "ASplit": a_split,
    "APresplit": a_presplit,
    "RandomWalk": random_walk,
    "Boyan": boyan_chain,
    "Garnet": functools.partial(garnet, 0),
    "SlipperyGrid": slippery_grid,
}

for _stem, _build in READY.items():
    # Baird's draws are independent already, and must not follow the stationary distribution.
    for _independent in (False,) if _build is baird else (False, True):
        _name = _stem + ("-iid-pdrl" if _independent else "-pdrl")
        gymnax.register(_name, functools.partial(_make, _name, _build, _independent))
