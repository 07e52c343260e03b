"""Weights, residuals, and the dual's own settings, against NumPy on tables."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pdrl

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
Q, MU = RNG.normal(size=(2, 4, 3))
S, A, NEXT = RNG.integers(4, size=20), RNG.integers(3, size=20), RNG.integers(4, size=20)
BATCH = pdrl.Transition(S, A, RNG.normal(size=20), np.full(20, 0.9), NEXT)
DELTA = Q[S, A] - BATCH.reward - 0.9 * Q[NEXT].max(1)
GREEDY = pdrl.Optimality()
LEARNERS = {
    "saddle point": pdrl.SaddlePoint(GREEDY, 0.1, 0.2, correction=0.3, shift_correction=0.5),
    "TD": pdrl.TD(GREEDY, 0.1, target_period=5, double=True),
    "residual gradient": pdrl.ResidualGradient(GREEDY, 0.1),
}


def table(values):
    return eqx.tree_at(lambda t: t.table, pdrl.Tabular(4, 3), jnp.asarray(values))


def first_state(learner):
    return learner.init(*map(table, (Q, MU)[: 1 + learner.has_dual]))


def summed(states, actions, terms):
    total = np.zeros_like(Q)
    np.add.at(total, (states, actions), terms / 20)
    return total


def directions(mu, shift=0.0):
    along_q = summed(S, A, mu[S, A] + shift * DELTA.mean())
    primal = along_q - summed(NEXT, Q[NEXT].argmax(1), 0.9 * mu[S, A])
    return primal, summed(S, A, mu[S, A] - DELTA)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_whole_weight_counts_as_so_many_copies_of_the_row(name):
    learner, copies = LEARNERS[name], np.array([3, 0, 0, 1] * 5)
    weighted = learner.step(KEY, first_state(learner), BATCH._replace(weight=1.0 * copies))
    repeated = jax.tree.map(lambda x: np.repeat(x, copies), BATCH)
    chex.assert_trees_all_close(
        weighted, learner.step(KEY, first_state(learner), repeated), atol=1e-6
    )


@pytest.mark.parametrize("name", LEARNERS)
def test_residuals_are_each_row_s_td_error(name):
    found = LEARNERS[name].residuals(KEY, first_state(LEARNERS[name]), BATCH)
    np.testing.assert_allclose(found, DELTA, atol=1e-6)


def test_a_weight_of_another_shape_is_refused():
    with pytest.raises(AssertionError, match=r"batch.weight has shape \(20, 1\)"):
        LEARNERS["TD"].step(
            KEY, first_state(LEARNERS["TD"]), BATCH._replace(weight=np.ones((20, 1)))
        )


def test_the_dual_takes_its_extra_steps_before_the_primal_s():
    learner, mu = (
        pdrl.SaddlePoint(GREEDY, 0.1, lr_ratio=0.05, dual_steps=3, shift_correction=0.5),
        MU,
    )
    for _ in range(3):
        primal, dual = directions(mu, 0.5)
        mu = mu - 2 * dual
    state, _ = learner.step(KEY, first_state(learner), BATCH)
    chex.assert_trees_all_close(
        (state.primal.table, state.dual.table), (Q - 0.1 * primal, mu), atol=1e-5
    )
    assert state.count == 1


def test_each_network_has_its_own_optimiser_and_a_clipped_direction():
    learner = pdrl.SaddlePoint(GREEDY, 0.1, 0.2, dual_optimizer="sign_sgd", max_grad_norm=0.01)
    (primal, dual), (state, _) = directions(MU), learner.step(KEY, first_state(learner), BATCH)
    np.testing.assert_allclose(
        state.primal.table, Q - 1e-3 * primal / np.linalg.norm(primal), atol=1e-6
    )
    np.testing.assert_allclose(state.dual.table, MU - 0.2 * np.sign(dual), atol=1e-6)


def test_make_passes_these_on_and_takes_any_function_as_a_schedule():
    algo = pdrl.make(
        "pd-q",
        "CartPole-v1",
        dual_steps=3,
        dual_optimizer="sgd",
        dual_hidden=(7,),
        max_grad_norm=1.0,
        schedule=lambda count: count < 2,
        warmup_steps=0,
        n_step=1,
    )
    states = [algo.init(KEY)]
    for key in jax.random.split(KEY, 3):
        states.append(algo.step(key, states[-1])[0])
    assert [layer.bias.size for layer in states[0].dual.layers] == [7]
    assert not jax.tree.leaves(states[0].learner.dual_optimizer)
    assert not eqx.tree_equal(states[1].parts(), states[2].parts())
    assert eqx.tree_equal(states[2].parts(), states[3].parts())


@pytest.mark.parametrize("name", ["dqn", "ac", "ppo"])
def test_an_optax_schedule_is_a_factor_on_the_rate(name):
    algo = pdrl.make(name, "CartPole-v1", schedule=optax.constant_schedule(0.0))
    algo = algo.replace(warmup_steps=0, n_step=1) if name == "dqn" else algo
    first = algo.init(KEY)
    chex.assert_trees_all_close(algo.step(KEY, first)[0].primal, first.primal)
