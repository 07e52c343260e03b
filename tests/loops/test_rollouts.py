"""Lambda-returns, minibatches, and the off-policy algorithms on rollouts."""

import json

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import counter, train

import pdrl
from pdrl.core import bellman
from pdrl.experience.minibatches import in_pieces, learn_in_epochs
from pdrl.sweeps.description import describe_settings, rebuild
from pdrl.sweeps.experiment import Experiment

KEY = jax.random.key(0)
STEPS, COLUMNS, STATES, ACTIONS = 7, 3, 5, 3
POLICY = np.array([0.5, 0.3, 0.2])
TEMPERATURE = 0.7
UNCORRECTED = pdrl.TD(pdrl.Soft(1.0), lr=0.1, trace_decay=0.5)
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


def minibatches(shape, epochs, batch_size, length):
    """The position of each step that is drawn, counting down one environment and then the next."""
    position = jnp.arange(np.prod(shape)).reshape(shape[::-1]).T
    drawn = []

    def update(key, state, batch):
        jax.debug.callback(lambda x: drawn.append(np.array(x)), batch, ordered=True)
        return state, {}

    learn_in_epochs(KEY, update, None, position, epochs, batch_size, length)
    jax.effects_barrier()
    return np.array(drawn)


@pytest.mark.parametrize("length", [1, 4])
def test_an_epoch_sees_each_step_once_in_an_order_of_its_own(length):
    drawn = minibatches((8, 6), 2, 16, length)
    assert drawn.shape == ((6, 16) if length == 1 else (6, 4, 4))
    first, second = drawn.reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(48))
    assert not np.array_equal(first, second)
    assert length == 1 or (np.diff(drawn, axis=1) == 1).all()


def test_sizes_that_do_not_divide_leave_no_step_out():
    drawn = minibatches((7, 5), 1, 9, 3)
    assert set(drawn.ravel()) == set(range(35))
    assert drawn.shape == (4, 3, 3)
    assert (np.diff(drawn, axis=1) % 35 == 1).all()


def test_pieces_give_what_the_whole_would():
    rollout = jax.random.normal(KEY, (64, 12, 2))
    found = in_pieces(KEY, lambda key, piece: piece.cumsum(0), rollout, 1)
    np.testing.assert_allclose(found, rollout.cumsum(0), atol=1e-5)


@pytest.mark.parametrize("name", ["pd-eval", "pqn"])
def test_default_returns_keep_the_fixed_point_under_another_behaviour(name):
    # The behaviour takes action 1, which pays 10 more, a fifth of the time.
    algo = pdrl.make(
        name,
        counter(bonus=10.0, terminate_at=3),
        gamma=0.9,
        rollout_steps=16,
        total_steps=150_000,
        behaviour=lambda obs: jnp.array([0.8, 0.2]),
    )
    assert algo.trace_decay > 0.5
    later = {"pd-eval": 6, "pqn": 11}[name] * (0.9 + 0.81)
    np.testing.assert_allclose(
        algo.q_values(train(algo), [0.0]), [1 + later, 11 + later], rtol=0.04
    )


def test_a_return_never_runs_into_another_environment():
    # With a reward of 1 and Q = 0, a return counts the steps up to the rollout's end.
    sizes = {"num_envs": 4, "rollout_steps": 3, "trace_steps": 2, "batch_size": 12}
    algo = pdrl.make(
        "pd-q",
        counter(max_steps_in_episode=100),
        preset="paper",
        **sizes,
        network="linear",
        dual_network="linear",
        gamma=1,
        trace_decay=1,
        tree_backup=False,
    )
    _, metrics = algo.step(KEY, algo.init(KEY))
    assert metrics["tracking_error"] == pytest.approx((4 + 1 + 1 + 1 + 4 + 1) / 6)


def test_rollouts_keep_no_buffer_and_count_their_updates():
    algo = pdrl.make("dqn", "CartPole-v1", rollout_steps=8, num_envs=4, batch_size=16, epochs=3)
    state = train(algo, 2)
    assert algo.env_steps(state) == 64
    assert state.learner.count == 12 == 2 * algo.num_updates // algo.num_iterations
    assert sum(leaf.size for leaf in jax.tree.leaves(state.experience)) < 100


@pytest.mark.parametrize(
    "name, settings, message",
    [
        ("pqn", {"buffer_size": 100}, "buffer_size has no effect.*rollout_steps=None"),
        ("qrc", {"epochs": 2}, "epochs has no effect.*set rollout_steps"),
        ("pd-eval", {"rollout_steps": 8, "tree_backup": False}, "not be corrected"),
        ("pd-eval", {"rollout_steps": 8, "learner": UNCORRECTED}, "not be corrected"),
        ("pqn", {"double": True}, "double has no effect.*set target_period"),
        ("pqn", {"rollout_steps": 0}, "rollout_steps must be"),
    ],
)
def test_settings_that_do_not_fit_the_source_are_refused(name, settings, message):
    with pytest.raises(ValueError, match=message):
        pdrl.make(name, "CartPole-v1", **settings)


def test_your_own_step_is_called_with_a_time_axis_only_if_it_has_traces():
    class Traced(pdrl.TD):
        def step(self, key, state, batch):
            return state, {"axes": jnp.float32(batch.reward.ndim)}

    class Plain(eqx.Module):
        def init(self, primal):
            return pdrl.TD(pdrl.Optimality(), 0.1).init(primal)

        step = Traced.step

    for learner, axes in [(Traced(pdrl.Optimality(), 0.1), 2), (Plain(), 1)]:
        algo = pdrl.make("pqn", counter(), learner=learner)
        assert algo.step(KEY, algo.init(KEY))[1]["axes"] == axes


def test_a_stored_sweep_keeps_the_settings_that_only_some_points_use():
    algo = pdrl.make("qrc", "CartPole-v1")
    experiment = Experiment(algo, grid={"rollout_steps": [None, 16]})
    stored = json.loads(json.dumps(describe_settings(experiment) | {"seeds": [0]}))
    assert eqx.tree_equal(rebuild(stored).algos, experiment.algos)
