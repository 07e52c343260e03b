"""`pdrl.exact` against plain NumPy on random MDPs."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy_mdp import Problem, assert_close, greatest, mean_under, numerical_gradient, softest

import pdrl
from pdrl import exact

SEEDS = range(12)
GREEDY = pdrl.Optimality()


@pytest.mark.parametrize("seed", SEEDS)
def test_values(seed):
    p = Problem.random(seed)
    mdp, temperature = p.mdp(), 0.3 * np.abs(p.rewards).mean()
    assert_close(exact.optimal_q(mdp, p.gamma), p.solve(greatest))
    assert_close(exact.soft_q(mdp, p.gamma, temperature), p.solve(softest(temperature)))
    assert_close(exact.policy_q(mdp, p.gamma, p.policy.tolist()), p.solve(mean_under(p.policy)))


@pytest.mark.parametrize("seed", SEEDS)
def test_distributions(seed):
    p = Problem.random(seed)
    mdp = p.mdp(max_steps_in_episode=seed + 1)
    assert_close(exact.sampling_distribution(mdp, p.policy), p.visits(seed + 1))
    assert_close(exact.discounted_distribution(mdp, p.gamma, p.policy), p.visits(1000, p.gamma))
    moves = np.einsum("sa,san->sn", p.policy, p.transitions)
    moves = moves * ~p.terminal + np.outer(moves @ p.terminal, p.start)
    stationary = p.start @ np.linalg.matrix_power(moves, 10**6)
    assert_close(exact.stationary_distribution(mdp, p.policy), stationary[:, None] * p.policy)


def test_stationary_distribution_of_a_periodic_and_reducible_chain():
    # From state 0, a quarter of the mass enters the cycle 1 <-> 2, and the rest stays at 3.
    rows = [[0, 0.25, 0, 0.75], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    mdp = exact.FiniteMDP(np.array(rows)[:, None], np.zeros((4, 1)), start=[1, 0, 0, 0])
    assert_close(exact.stationary_distribution(mdp)[:, 0], [0, 0.125, 0.125, 0.75])


@pytest.mark.parametrize("seed", range(4))
def test_errors_of_a_q_function(seed):
    p, rng = Problem.random(seed), np.random.default_rng(seed)
    q, weights = rng.normal(size=(6, 3)) * np.abs(p.rewards).max(), p.visits(5)
    live = ~p.terminal[:, None]
    args = (p.mdp(), p.gamma, GREEDY, q)

    def residual(q):
        return np.sum(weights * (q - p.backup(q, greatest)) ** 2)

    answer, delta = p.solve(greatest), (q - p.backup(q, greatest)) * live
    assert_close(exact.residuals(*args), delta)
    assert_close(exact.value_error(*args, weights), np.sum(weights * (q - answer) ** 2) ** 0.5)
    assert_close(exact.relative_error(*args), np.abs((q - answer) * live).max() / abs(answer).max())
    assert_close(exact.bellman_residual(*args, weights), residual(q))
    assert_close(exact.bellman_residual_gradient(*args, weights), numerical_gradient(residual, q))

    features = rng.normal(size=(6, 3, 4))
    moments = np.einsum("sa,sai,saj->ij", weights, features, features)
    best = np.linalg.inv(moments) @ np.einsum("sa,sai,sa->i", weights, features, delta)
    assert_close(exact.best_dual(*args, features, weights), best)
    assert_close(exact.projected_residual(*args, features, weights), best @ moments @ best)
    # A table fits everything, and a feature given twice adds nothing.
    assert_close(exact.best_dual(*args, np.eye(6), weights), delta)
    twice = np.concatenate([features, features], axis=-1)
    assert_close(exact.best_dual(*args, twice, weights), np.tile(best, 2) / 2)
    assert_close(exact.projected_residual(*args, twice, weights), best @ moments @ best)
    assert_close(exact.projected_residual(*args, np.eye(6), weights), residual(q))


class Softmax(eqx.Module):
    logits: jax.Array

    def __call__(self, state):
        return jax.nn.softmax(self.logits[state])


@pytest.mark.parametrize("seed", [0, 3])
def test_policy_gradient_and_gap(seed):
    p = Problem.random(seed)
    mdp, logits = p.mdp(), np.log(p.policy)
    wanted = numerical_gradient(lambda x: p.score(np.exp(x) / np.exp(x).sum(1)[:, None]), logits)
    assert_close(exact.policy_gradient(mdp, p.gamma, Softmax(jnp.asarray(logits))).logits, wanted)
    assert_close(exact.expected_return(mdp, p.gamma, p.policy), p.score(p.policy))
    gap = p.start @ p.solve(greatest).max(1) - p.score(p.policy)
    assert_close(exact.optimality_gap(mdp, p.gamma, p.policy), gap)


def test_jit_and_vmap_over_mdps_and_gamma():
    keys, gammas = jax.random.split(jax.random.key(1), 3), jnp.array([0.0, 0.9, 0.99])
    mdps = jax.vmap(lambda key: exact.garnet(key, 6, 3))(keys)
    found = jax.jit(jax.vmap(exact.optimal_q))(mdps, gammas)
    for i, gamma in enumerate(gammas.tolist()):
        q = np.zeros((6, 3))
        transitions, rewards = np.asarray(mdps.transitions[i]), np.asarray(mdps.rewards[i])
        for _ in range(2000):
            q = rewards + gamma * transitions @ q.max(1)
        assert_close(found[i], q)


def test_no_lapack_call_is_batched_on_a_cpu():
    # Batched calls can hang a sweep. The type that follows each call's name is its matrix's.
    def figures(mdp):
        dual = exact.best_dual(mdp, 0.9, GREEDY, exact.optimal_q(mdp, 0.9), np.eye(6))
        return dual, exact.policy_gradient(mdp, 0.9, np.full((6, 3), 1 / 3))

    mdps = jax.tree.map(lambda x: np.stack([x] * 5), Problem.random(0).mdp())
    text = jax.jit(jax.vmap(figures)).trace(mdps).lower(lowering_platforms=("cpu",)).as_text()
    assert set(re.findall(r"@lapack_.*: \(tensor<([\dx]+)xf", text)) == {"6x6"}


def test_undiscounted_soft_values_that_grow_without_bound_are_refused():
    # Along the top row a policy can put off the end for as long as it likes, and gather entropy.
    with pytest.raises(ValueError, match="lower gamma"):
        exact.soft_q("SlipperyGrid-pdrl", 1.0, 0.1)


def test_undiscounted_values_where_a_tie_allows_a_walk_without_end():
    # Every move that avoids the goal is also worth 1.
    q = exact.optimal_q(exact.slippery_grid("S. .G", slip=0), 1.0)
    assert_close(q, [[1] * 4] * 3 + [[0] * 4])


@pytest.mark.parametrize(
    "function", [exact.optimal_q, exact.policy_q, exact.discounted_distribution]
)
def test_a_sum_without_end_is_refused_or_nan(function):
    mdp = exact.garnet(0, 6, 3)
    with pytest.raises(ValueError, match="lower gamma"):
        function(mdp, 1.0)
    assert np.isnan(jax.jit(function)(mdp, 1.0)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: exact.optimal_q(m, 1.5), "gamma must be between"),
        (lambda m: exact.optimal_q("CartPole-v1", 0.9), "exact answers"),
        (lambda m: exact.policy_q(m, 0.9, np.ones((6, 3))), r"policy\[0\] sums to 3"),
        (lambda m: exact.policy_q(m, 0.9, np.full((6, 3), np.nan)), r"policy\[0\] sums to nan"),
        (lambda m: exact.fixed_point(m, 0.9, "max"), "operator must be"),
        (lambda m: exact.residuals(m, 0.9, GREEDY, np.ones(6)), r"q must have shape \(6, 3\)"),
        (lambda m: exact.value_error(m, 0.9, GREEDY, np.ones((6, 3)), -np.ones((6, 3))), "weights"),
        (lambda m: exact.best_dual(m, 0.9, GREEDY, np.ones((6, 3)), np.eye(5)), "features must"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(Problem.random(0).mdp())


def test_diagnostics_are_in_the_environments_units():
    p = Problem.random(1)
    behaviour = jnp.asarray(p.policy)
    algo = pdrl.make(
        "pd-soft-q",
        p.mdp(max_steps_in_episode=4).env,
        gamma=p.gamma,
        temperature=0.5,
        behaviour=lambda state: behaviour[state],
        network="tabular",
        dual_network="tabular",
        reward_scale=0.25,
    )
    primal, dual = np.random.default_rng(0).normal(size=(2, 6, 3))
    tables = (jnp.asarray(primal), jnp.asarray(dual))
    state = eqx.tree_at(
        lambda s: (s.primal.table, s.dual.table), algo.init(jax.random.key(0)), tables
    )
    weights, value, q = p.visits(4), softest(0.5), 4 * primal

    def residual(table):
        return np.sum(weights * (4 * table - p.backup(4 * table, value)) ** 2)

    answer, policy = p.solve(value), np.exp((q - value(q)[:, None]) / 0.5)
    wanted = {
        "value_error": np.sum(weights * (q - answer) ** 2) ** 0.5,
        "relative_error": np.abs(q - answer)[:-1].max() / np.abs(answer).max(),
        "exact_residual": residual(primal),
        "projected_residual": residual(primal),
        "exact_residual_grad_norm": np.linalg.norm(numerical_gradient(residual, primal)),
        "dual_error": np.sum(weights * (4 * dual - q + p.backup(q, value)) ** 2) ** 0.5,
        "optimality_gap": p.start @ p.solve(greatest).max(1) - p.score(policy),
    }
    assert exact.diagnostics.for_sweep(algo, state) == pytest.approx(wanted, rel=1e-3)


def test_the_actor_critics_gap_is_its_stochastic_policys():
    p = Problem.random(0)
    algo = pdrl.make("ac", p.mdp().env, gamma=p.gamma)
    state = algo.init(jax.random.key(0))
    policy = np.asarray(jax.vmap(state.actor)(jnp.arange(6)))
    gap = p.start @ p.solve(greatest).max(1) - p.score(policy)
    assert exact.diagnostics.for_sweep(algo, state) == pytest.approx({"optimality_gap": gap}, 1e-3)


def test_no_diagnostics_without_exact_answers():
    algo = pdrl.make("pd-q", "CartPole-v1")
    assert exact.diagnostics.for_sweep(algo, jax.eval_shape(algo.init, jax.random.key(0))) == {}
