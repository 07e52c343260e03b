"""The classic problems, whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy_mdp import assert_close

import pdrl
from pdrl import exact
from pdrl.exact.values import as_mdp
from pdrl.learners.residual_gradient import ResidualGradient
from pdrl.reproduce._common import train

pytestmark = pytest.mark.trains
GREEDY = pdrl.Optimality()  # With one action, every operator is the same.
WALK = np.array([-179, 145, 361, 505, 601]) / 665


def learn(learner, networks, name, gamma, steps=3000, batch_size=64):
    """The last primal of one run on independent draws."""
    sampler, size = exact.Sampler(name, gamma), {"steps": steps, "batch_size": batch_size}
    path = train(learner, networks, sampler, lambda state: state.primal, seeds=1, **size)
    return jax.tree.map(lambda x: x[0, 0], path)


def values(q, states):
    return np.asarray(jax.vmap(q)(jnp.array(states)))[:, 0]


def saddle(operator=GREEDY, rate=0.05, steps=3000):
    decay = pdrl.LinearDecay(steps)
    return pdrl.SaddlePoint(operator, rate, 1.0, primal_schedule=decay, dual_schedule=decay)


def test_a_split():
    table = pdrl.Tabular(4, 1)
    assert_close(exact.optimal_q("ASplit-pdrl", 1)[:3, 0], [0.5, 1, 0])
    assert_close(
        values(learn(saddle(), [table] * 2, "ASplit-pdrl", 1), [0, 1, 2]), [0.5, 1, 0], 0.02
    )
    naive = ResidualGradient(GREEDY, 0.05, schedule=pdrl.LinearDecay(3000))
    assert_close(
        values(learn(naive, [table], "ASplit-pdrl", 1), [0, 1, 2]), [0.5, 0.75, 0.25], 0.02
    )


@pytest.mark.parametrize(("sees", "answer"), [(True, [0.5, 0.75, 0.25]), (False, [0.5, 1, 0])])
def test_a_presplit(sees, answer):
    blind = exact.classic_network("APresplit-pdrl")
    q = learn(saddle(), [blind, pdrl.Tabular(5, 1) if sees else blind], "APresplit-pdrl", 1)
    assert_close(values(q, [0, 2, 3]), answer, 0.02)


def test_baird():
    name, first = "Baird-pdrl", exact.classic_network("Baird-pdrl")
    assert values(first, range(7)).tolist() == [3] * 6 + [12]
    # A batch with each state once makes the expected update.
    states, zeros = jnp.arange(7), jnp.zeros(7, int)
    batch = pdrl.Transition(states, zeros, jnp.zeros(7), jnp.full(7, 0.99), zeros + 6)

    def expected(learner, *networks):
        def step(_, state):
            return learner.step(jax.random.key(0), state, batch)[0]

        return jax.lax.fori_loop(0, 5000, step, learner.init(*networks)).primal

    assert np.abs(expected(pdrl.TD(GREEDY, 0.01), first).weight).max() > 5e6
    q = expected(pdrl.SaddlePoint(GREEDY, 0.01, 0.1), first, pdrl.Tabular(7, 1))
    assert exact.bellman_residual(name, 0.99, GREEDY, q) ** 0.5 == pytest.approx(0.0074, abs=1e-4)
    assert exact.value_error(name, 0.99, GREEDY, q) == pytest.approx(1.93, abs=0.01)


def test_spiral():
    name, first = "Spiral-pdrl", exact.classic_network("Spiral-pdrl")
    moves = np.array([[0.5, 0, 0.5], [0.5, 0.5, 0], [0, 0.5, 0.5]])
    assert_close(as_mdp(name).transitions[:, 0], moves)
    wanted = scipy.linalg.expm(2.5 * (moves - moves.T + 0.05 * np.eye(3))) @ [-10, -10, 20]
    assert_close(values(type(first)(jnp.array(2.5)), range(3)), wanted)

    q = learn(pdrl.TD(GREEDY, 1e-3), [first], name, 0.9, steps=120)
    assert q.theta > 10
    # With SGD, V falls only as 1 / sqrt(updates): it starts at 20.
    learner = pdrl.SaddlePoint(GREEDY, 0.01, 1.0)
    q = learn(learner, [first, pdrl.Tabular(3, 1)], name, 0.9, steps=40_000, batch_size=16)
    assert q.theta < -40
    assert np.abs(values(q, range(3))).max() < 2


def test_random_walk():
    policy = jnp.array([0.4, 0.6])
    assert_close(exact.policy_q("RandomWalk-pdrl", 1, lambda _: policy)[:5] @ policy, WALK)
    learner = saddle(pdrl.Evaluation(lambda _: policy), rate=0.5, steps=10_000)
    q = learn(learner, [pdrl.Tabular(6, 2)] * 2, "RandomWalk-pdrl", 1, steps=10_000)
    assert_close(q.table[:5] @ policy, WALK, 0.01)


def test_boyan_chain():
    assert_close(exact.optimal_q("Boyan-pdrl", 1)[:, 0], np.arange(-24, 1, 2))
    linear = exact.classic_network("Boyan-pdrl")
    q = learn(saddle(rate=0.5, steps=10_000), [linear] * 2, "Boyan-pdrl", 1, steps=10_000)
    assert_close(q.weight, [-24, -16, -8, 0], 0.01)
