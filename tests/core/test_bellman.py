"""Lambda-returns, with and without the tree backup, against a plain loop."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pdrl
from pdrl.core import bellman

KEY = jax.random.key(0)
STEPS, COLUMNS, STATES, ACTIONS = 7, 3, 5, 3
POLICY = np.array([0.5, 0.3, 0.2])
TEMPERATURE = 0.7
# Each operator, with its policy and its V in NumPy.
OPERATORS = {
    "greedy": (pdrl.Optimality(), lambda q: np.eye(ACTIONS)[q.argmax()], np.max),
    "evaluation": (pdrl.Evaluation(lambda obs: POLICY), lambda q: POLICY, lambda q: POLICY @ q),
    "soft": (
        pdrl.Soft(TEMPERATURE),
        lambda q: np.exp(q / TEMPERATURE) / np.exp(q / TEMPERATURE).sum(),
        lambda q: TEMPERATURE * np.log(np.exp(q / TEMPERATURE).sum()),
    ),
}


def table(values):
    return eqx.tree_at(lambda t: t.table, pdrl.Tabular(STATES, ACTIONS), jnp.asarray(values))


def random_rollout(seed):
    rng, shape = np.random.default_rng(seed), (STEPS, COLUMNS)
    terminated, truncated = rng.random((2, *shape)) < 0.2
    batch = pdrl.Transition(
        obs=rng.integers(STATES, size=shape),
        action=rng.integers(ACTIONS, size=shape),
        reward=rng.normal(size=shape),
        discount=np.where(terminated, 0, 0.9),
        next_obs=rng.integers(STATES, size=shape),
        truncated=truncated,
    )
    return batch, *rng.normal(size=(2, STATES, ACTIONS)), rng.random()


def looped_returns(batch, q, decay, operator, tree_backup):
    _, policy, value = OPERATORS[operator]
    returns = np.zeros((STEPS, COLUMNS))
    for t in reversed(range(STEPS)):
        for i in range(COLUMNS):
            following = q[batch.next_obs[t, i]]
            ahead = value(following)
            if t + 1 < STEPS and not batch.truncated[t, i]:
                action, later = batch.action[t + 1, i], returns[t + 1, i]
                if tree_backup:
                    ahead += decay * policy(following)[action] * (later - following[action])
                else:
                    ahead = (1 - decay) * ahead + decay * later
            returns[t, i] = batch.reward[t, i] + batch.discount[t, i] * ahead
    return returns


@pytest.mark.parametrize("tree_backup", [False, True])
@pytest.mark.parametrize("operator", OPERATORS)
def test_lambda_returns_match_a_plain_loop(operator, tree_backup):
    targets = jax.jit(
        lambda batch, q, decay: bellman.targets(
            OPERATORS[operator][0], KEY, "q", table(q), batch, decay, tree_backup
        )
    )
    for seed in range(25):
        batch, q, _, decay = random_rollout(seed)
        decay = {0: 0.0, 1: 1.0}.get(seed, decay)
        expected = looped_returns(batch, q, decay, operator, tree_backup)
        np.testing.assert_allclose(targets(batch, q, decay), expected, atol=1e-5)


@pytest.mark.parametrize("tree_backup", [False, True])
def test_the_saddle_point_s_gradient_flows_through_the_whole_return(tree_backup):
    batch, q, mu, decay = random_rollout(0)
    taken = (batch.obs, batch.action)

    def residual(q):
        return q[taken] - looped_returns(batch, q, decay, "greedy", tree_backup)

    slope, pull = np.zeros((2, STATES, ACTIONS))
    for cell in np.ndindex(q.shape):
        nudge = np.zeros_like(q)
        nudge[cell] = 1e-6
        slope[cell] = np.mean(mu[taken] * (residual(q + nudge) - residual(q - nudge))) / 2e-6
    np.add.at(pull, taken, (residual(q) - mu[taken]) / batch.reward.size)
    learner = pdrl.SaddlePoint(
        pdrl.Optimality(), primal_lr=1.0, dual_lr=1.0, trace_decay=decay, tree_backup=tree_backup
    )
    state, _ = learner.step(KEY, learner.init(table(q), table(mu)), batch)
    np.testing.assert_allclose(state.primal.table, q - slope, atol=1e-5)
    np.testing.assert_allclose(state.dual.table, mu + pull, atol=1e-5)


@pytest.mark.parametrize("tree_backup", [False, True])
def test_lambda_zero_is_the_one_step_learner(tree_backup):
    batch, q, mu, _ = random_rollout(1)
    rows = jax.tree.map(np.ravel, batch)
    learner = pdrl.SaddlePoint(
        pdrl.Optimality(), primal_lr=0.3, dual_lr=0.5, correction=0.5, tree_backup=tree_backup
    )
    start = learner.init(table(q), table(mu))
    chex.assert_trees_all_close(*(learner.step(KEY, start, x) for x in (batch, rows)), atol=1e-6)
