"""Random MDPs and their answers in plain float64 NumPy, by iteration and not by linear solves."""

from typing import NamedTuple

import numpy as np

import pdrl.exact


class Problem(NamedTuple):
    transitions: np.ndarray
    rewards: np.ndarray
    start: np.ndarray
    terminal: np.ndarray
    policy: np.ndarray
    gamma: float

    @classmethod
    def random(cls, seed, states=6, actions=3):
        """Sparse rows, rewards of any size, and by turns a terminal state and no discount."""
        rng = np.random.default_rng(seed)
        transitions = rng.dirichlet(np.full(states, 0.3), (states, actions))
        terminal = (np.arange(states) == states - 1) & (seed % 2 == 1)
        if seed % 4 == 3:
            transitions = 0.9 * transitions + 0.1 * terminal
        rewards = rng.normal(size=transitions.shape) * 10.0 ** rng.integers(-2, 3)
        start = rng.random(states) * ~terminal
        policy = rng.dirichlet(np.ones(actions), states)
        gamma = 1.0 if seed % 4 == 3 else rng.uniform(0.3, 0.97)
        return cls(transitions, rewards, start / start.sum(), terminal, policy, gamma)

    def mdp(self, **fields):
        return pdrl.exact.FiniteMDP(*self[:4], **fields)

    def backup(self, q, value):
        onward = self.gamma * np.where(self.terminal, 0, value(q))
        return (self.transitions * (self.rewards + onward)).sum(-1) * ~self.terminal[:, None]

    def solve(self, value):
        q = np.zeros(self.policy.shape)
        for _ in range(1000):
            q = self.backup(q, value)
        return q

    def visits(self, steps, gamma=1.0):
        """The share of each state and action in an episode of at most this many steps."""
        here, total = self.start, 0
        for t in range(steps):
            total = total + gamma**t * here[:, None] * self.policy
            here = np.einsum("s,sa,san->n", here, self.policy, self.transitions) * ~self.terminal
        return total / total.sum()

    def score(self, policy):
        return self.start @ (policy * self.solve(mean_under(policy))).sum(1)


def greatest(q):
    return q.max(1)


def mean_under(policy):
    return lambda q: (policy * q).sum(1)


def softest(temperature):
    return lambda q: temperature * np.logaddexp.reduce(q / temperature, axis=1)


def numerical_gradient(function, x, step=1e-5):
    basis = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([function(x + e) - function(x - e) for e in basis], x.shape) / (2 * step)


def assert_close(found, wanted, tolerance=1e-4):
    """Equal to within a share of the largest entry."""
    np.testing.assert_allclose(found, wanted, atol=tolerance * np.abs(wanted).max(), rtol=0)
