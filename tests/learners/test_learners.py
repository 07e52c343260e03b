"""The learners against their formulas, written again in NumPy."""

import functools

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pdrl

KEY = jax.random.key(0)
SIZE, ACTIONS, WIDTH, BATCH = 3, 4, 5, 6
ALPHA, BETA, TAU = 0.1, 0.3, 0.7


class Net(eqx.Module):
    """A user's network, with a function as a leaf."""

    inner: jax.Array
    outer: jax.Array
    activation: object = jnp.tanh

    def __call__(self, obs):
        return self.outer @ self.activation(self.inner @ obs)


class Policy(eqx.Module):
    weight: jax.Array

    def __call__(self, obs):
        return jax.nn.softmax(self.weight @ obs)


def problem(seed):
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    q, mu = (Net(normal(WIDTH, SIZE), normal(ACTIONS, WIDTH) / 2) for _ in range(2))
    batch = pdrl.Transition(
        obs=normal(BATCH, SIZE),
        action=rng.integers(ACTIONS, size=BATCH),
        reward=normal(BATCH),
        discount=np.array([0.9, 0.9, 0, 0.9, 0.5, 0.9], np.float32),
        next_obs=normal(BATCH, SIZE),
        next_action=rng.integers(ACTIONS, size=BATCH),
    )
    return q, mu, batch, Policy(normal(ACTIONS, SIZE))


def flat(network):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(network)[:2]])


def values_and_jacobian(net, obs):
    inner, outer = np.float64(net.inner), np.float64(net.outer)
    hidden = np.tanh(inner @ obs)
    rows = [
        np.append(np.outer(outer[a] * (1 - hidden**2), obs), np.outer(np.eye(ACTIONS)[a], hidden))
        for a in range(ACTIONS)
    ]
    return outer @ hidden, np.array(rows)


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def backup(form, values, obs, drawn, policy):
    """V, and the weights on each action's gradient."""
    soft = TAU * np.log(np.exp(values / TAU).sum())
    pi, one_hot = softmax(policy.weight @ obs), np.eye(ACTIONS)
    return {
        "optimality": (values.max(), one_hot[values.argmax()]),
        "evaluation": (pi @ values, pi),
        "sampled evaluation": (values[drawn], one_hot[drawn]),
        "soft": (soft, softmax(values / TAU)),
        "sampled soft": (soft, one_hot[drawn]),
    }[form]


def operator(form, policy):
    if form == "optimality":
        return pdrl.Optimality()
    sampled = form.startswith("sampled")
    return pdrl.Soft(TAU, sampled) if "soft" in form else pdrl.Evaluation(policy, sampled)


def directions(form, q, mu, batch, policy, correction=0.0):
    rows = []
    for obs, a, reward, discount, next_obs, drawn in zip(*batch[:6], strict=True):
        (now, d_now), (later, d_later) = (values_and_jacobian(q, x) for x in (obs, next_obs))
        m, d_m = (x[a] for x in values_and_jacobian(mu, obs))
        v, weights = backup(form, later, next_obs, drawn, policy)
        delta = now[a] - reward - discount * v
        primal = (m + correction * (delta - m)) * d_now[a] - discount * m * weights @ d_later
        rows.append((primal, (delta - m) * d_m, m**2, (delta - m) ** 2))
    return [np.mean(column, axis=0) for column in zip(*rows, strict=True)]


FORMS = ["optimality", "evaluation", "sampled evaluation", "soft", "sampled soft"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed, correction", [(0, 0), (1, 0), (2, 0.4), (3, 1)])
def test_a_step_is_the_papers_update(form, seed, correction):
    q, mu, batch, policy = problem(seed)
    learner = pdrl.SaddlePoint(operator(form, policy), ALPHA, BETA, correction=correction)
    state, metrics = learner.step(KEY, learner.init(q, mu), batch)
    primal, dual, residual, tracking = directions(form, q, mu, batch, policy, correction)
    np.testing.assert_allclose(flat(state.primal), flat(q) - ALPHA * primal, atol=1e-5)
    np.testing.assert_allclose(flat(state.dual), flat(mu) + BETA * dual, atol=1e-5)
    expected = [residual, tracking, np.linalg.norm(primal), np.linalg.norm(dual)]
    names = ["bellman_residual", "tracking_error", "primal_grad_norm", "dual_grad_norm"]
    np.testing.assert_allclose([metrics[name] for name in names], expected, rtol=1e-4)


@pytest.mark.parametrize("form", ["evaluation", "soft"])
def test_a_sampled_form_has_the_expected_form_as_its_mean(form):
    q, mu, batch, policy = problem(4)
    learner = pdrl.SaddlePoint(operator("sampled " + form, policy), ALPHA, BETA)
    state, unguided = learner.init(q, mu), batch._replace(next_action=None)
    after = jax.vmap(lambda k: learner.step(k, state, unguided)[0])(jax.random.split(KEY, 20_000))
    primal, dual, *_ = directions(form, q, mu, batch, policy)
    for network, expected in [
        (after.primal, flat(q) - ALPHA * primal),
        (after.dual, flat(mu) + BETA * dual),
    ]:
        draws = np.hstack([np.float64(x).reshape(20_000, -1) for x in jax.tree.leaves(network)])
        assert np.all(np.abs(draws.mean(0) - expected) <= 4 * draws.std(0) / 20_000**0.5 + 1e-6)
    assert np.std(after.primal.outer, axis=0).max() > 1e-3


def test_a_tie_follows_the_first_maximiser():
    ones = eqx.tree_at(lambda t: t.table, pdrl.Tabular(2, 2), jnp.ones((2, 2)))
    learner = pdrl.SaddlePoint(pdrl.Optimality(), 1.0, 0.0)
    batch = pdrl.Transition(obs=[0], action=[0], reward=[0.0], discount=[0.5], next_obs=[1])
    state, _ = learner.step(KEY, learner.init(ones, ones), batch)
    np.testing.assert_allclose(state.primal.table, [[0, 1], [1.5, 1]])


@pytest.mark.parametrize("radius", [0.5, 100.0])
def test_each_network_is_projected_onto_one_ball(radius):
    q, mu, batch, policy = problem(5)
    learner = pdrl.SaddlePoint(
        pdrl.Optimality(), ALPHA, BETA, primal_radius=radius, dual_radius=2 * radius
    )
    state, _ = learner.step(KEY, learner.init(q, mu), batch)
    primal, dual, *_ = directions("optimality", q, mu, batch, policy)
    for network, free, ball in [
        (state.primal, flat(q) - ALPHA * primal, radius),
        (state.dual, flat(mu) + BETA * dual, 2 * radius),
    ]:
        expected = free * min(1, ball / np.linalg.norm(free))
        np.testing.assert_allclose(flat(network), expected, atol=1e-5)


@pytest.mark.parametrize(
    "schedule, count, factor",
    [
        (lambda x: pdrl.LinearDecay(10 * x, floor=0.2), 5, 0.6),
        (lambda x: pdrl.LinearDecay(10 * x, floor=0.2), 50, 0.2),
        (lambda x: pdrl.PolynomialDecay(0.5 * x, offset=2), 6, 0.5),
    ],
)
def test_traced_schedules_scale_the_step(schedule, count, factor):
    q, mu, batch, policy = problem(6)

    @jax.jit
    def step(one):
        learner = pdrl.SaddlePoint(
            pdrl.Optimality(), ALPHA * one, BETA, primal_schedule=schedule(one)
        )
        state = eqx.tree_at(lambda s: s.count, learner.init(q, mu), jnp.int32(count))
        return learner.step(KEY, state, batch)[0]

    primal, dual, *_ = directions("optimality", q, mu, batch, policy)
    state = step(1.0)
    np.testing.assert_allclose(flat(state.primal), flat(q) - factor * ALPHA * primal, atol=1e-5)
    np.testing.assert_allclose(flat(state.dual), flat(mu) + BETA * dual, atol=1e-5)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adam,
        optax.adamw,
        optax.rmsprop,
        optax.optimistic_gradient_descent,
        functools.partial(optax.sgd, momentum=0.9),
        lambda rate: optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(rate)),
    ],
)
def test_any_optimiser_gets_the_same_direction(optimizer):
    q, mu, batch, policy = problem(7)
    learner = pdrl.SaddlePoint(pdrl.Optimality(), ALPHA, BETA, optimizer=optimizer)
    state, _ = learner.step(KEY, learner.init(q, mu), batch)
    gradient = np.float32(directions("optimality", q, mu, batch, policy)[0])
    update, _ = optimizer(ALPHA).update(gradient, optimizer(ALPHA).init(flat(q)), flat(q))
    np.testing.assert_allclose(flat(state.primal), flat(q) + update, atol=1e-4)


def test_the_penalty_shrinks_the_dual_s_output_layer_only():
    q, _, batch, _ = problem(8)
    mu = eqx.nn.MLP(SIZE, ACTIONS, WIDTH, 1, key=KEY)
    free, held = (
        (learner := pdrl.SaddlePoint(pdrl.Optimality(), ALPHA, BETA, dual_penalty=penalty))
        .step(KEY, learner.init(q, mu), batch)[0]
        .dual.layers
        for penalty in (0.0, 2.0)
    )
    chex.assert_trees_all_close(free[0], held[0])
    shrinkage = free[1].weight - held[1].weight
    np.testing.assert_allclose(shrinkage, BETA * 2 * mu.layers[1].weight, atol=1e-6)


def test_a_head_is_a_linear_dual_on_frozen_features():
    batch = problem(9)[2]
    q = pdrl.MLP(KEY, SIZE, ACTIONS, [WIDTH], layer_norm=True, duelling=True)
    head = jax.tree.map(lambda x: x + 0.3, pdrl.Head(WIDTH, ACTIONS))
    linear = pdrl.Linear(lambda obs: jnp.append(q.features(obs), 1), WIDTH + 1, ACTIONS)
    linear = jax.tree.map(lambda x: x + 0.3, linear)
    learner = pdrl.SaddlePoint(pdrl.Optimality(), ALPHA, BETA, correction=1, dual_penalty=1)
    shared, apart = (learner.step(KEY, learner.init(q, mu), batch)[0] for mu in (head, linear))
    chex.assert_trees_all_close(shared.primal, apart.primal, atol=1e-6)
    obs = batch.obs[0]
    np.testing.assert_allclose(shared.dual(q.features(obs)), apart.dual(obs), atol=1e-6)


def test_continuous_actions_use_the_next_action():
    rng = np.random.default_rng(0)
    obs, next_obs, action, next_action = rng.normal(size=(4, BATCH, 1)).astype(np.float32)
    net = pdrl.Linear(lambda obs, action: jnp.append(obs, action), 2)
    net = jax.tree.map(jnp.ones_like, net)
    learner = pdrl.SaddlePoint(pdrl.Evaluation(lambda obs: obs), ALPHA, BETA)
    half = np.full(BATCH, 0.5)
    batch = pdrl.Transition(obs, action, half, half, next_obs, next_action)
    state, _ = learner.step(KEY, learner.init(net, net), batch)
    x, next_x = np.hstack([obs, action]), np.hstack([next_obs, next_action])
    expected = 1 - ALPHA * x.sum(1) @ (x - next_x / 2) / BATCH
    np.testing.assert_allclose(state.primal.weight, expected, atol=1e-5)


def test_a_time_axis_with_no_trace_is_the_flat_batch():
    q, mu, batch, _ = problem(10)
    learner = pdrl.SaddlePoint(pdrl.Optimality(), ALPHA, BETA)
    rollout = jax.tree.map(lambda x: x.reshape(3, 2, *x.shape[1:]), batch)
    one, other = (learner.step(KEY, learner.init(q, mu), b) for b in (batch, rollout))
    chex.assert_trees_all_close(one, other, atol=1e-6)


def test_a_policy_s_arrays_change_without_a_retrace():
    q, mu, batch, policy = problem(11)
    step = jax.jit(lambda learner, state: learner.step(KEY, state, batch)[0])
    learners = [
        pdrl.SaddlePoint(pdrl.Evaluation(p), ALPHA, BETA) for p in (policy, Policy(-policy.weight))
    ]
    one, other = (flat(step(learner, learner.init(q, mu)).primal) for learner in learners)
    assert step._cache_size() == 1
    assert not np.allclose(one, other)


def test_one_network_as_both_parts_can_be_donated():
    q, batch = pdrl.MLP(KEY, SIZE, ACTIONS), problem(0)[2]
    learner = pdrl.SaddlePoint(pdrl.Optimality(), ALPHA, BETA)
    state, _ = jax.jit(learner.step, donate_argnums=1)(KEY, learner.init(q, q), batch)
    assert state.primal(batch.obs[0]).shape == q(batch.obs[0]).shape == (ACTIONS,)


@pytest.mark.parametrize("double", [False, True])
def test_a_td_step_bootstraps_from_the_target(double):
    q, delayed, batch, _ = problem(12)
    learner = pdrl.TD(pdrl.Optimality(), ALPHA, target_period=100, double=double)
    state = eqx.tree_at(lambda s: s.target, learner.init(q), learner.init(delayed).target)
    state, _ = learner.step(KEY, state, batch)
    gradient = 0
    for obs, a, reward, discount, next_obs in zip(*batch[:5], strict=True):
        now, jacobian = values_and_jacobian(q, obs)
        chooser, later = (values_and_jacobian(n, next_obs)[0] for n in (q, delayed))
        v = later[chooser.argmax()] if double else later.max()
        gradient += (now[a] - reward - discount * v) * jacobian[a] / BATCH
    np.testing.assert_allclose(flat(state.primal), flat(q) - ALPHA * gradient, atol=1e-5)
    np.testing.assert_array_equal(flat(state.target), flat(delayed))


@pytest.mark.parametrize("terminated, target", [(False, 10), (True, 1)])
def test_only_a_termination_stops_the_bootstrap(terminated, target):
    q = eqx.tree_at(lambda t: t.table, pdrl.Tabular(2, 1), jnp.array([[0.0], [10.0]]))
    batch = pdrl.Transition([0], [0], [1.0], [0.9 * (not terminated)], [1], truncated=[True])
    learner = pdrl.TD(pdrl.Optimality(), 1.0)
    assert learner.step(KEY, learner.init(q), batch)[0].primal(0) == pytest.approx(target)


@pytest.mark.parametrize("field", ["reward", "discount", "action", "next_obs"])
def test_a_column_in_a_batch_is_refused_by_name(field):
    q, mu, batch, _ = problem(0)
    learner = pdrl.SaddlePoint(pdrl.Optimality(), ALPHA, BETA)
    broken = batch._replace(**{field: getattr(batch, field)[..., None]})
    with pytest.raises(AssertionError, match=rf"batch\.{field} has shape \(6, (3, )?1\)"):
        learner.step(KEY, learner.init(q, mu), broken)


@pytest.mark.parametrize("part", ["primal", "dual"])
@pytest.mark.parametrize(
    "inner, outer, shape", [((5, 3), (4, 1, 5), r"\(4, 1\)"), ((5, 2), (4, 5), r"\(3,\)")]
)
def test_a_misshapen_network_is_refused_by_name(part, inner, outer, shape):
    q, mu, batch, _ = problem(0)
    networks = {"primal": q, "dual": mu, part: Net(np.ones(inner), np.ones(outer))}
    learner = pdrl.SaddlePoint(pdrl.Optimality(), ALPHA, BETA)
    with pytest.raises(AssertionError, match=f"{part}.*{shape}"):
        learner.step(KEY, learner.init(**networks), batch)


def test_an_action_out_of_range_is_not_quietly_ignored():
    q, mu, batch, _ = problem(0)
    learner = pdrl.SaddlePoint(pdrl.Optimality(), ALPHA, BETA)
    _, metrics = learner.step(KEY, learner.init(q, mu), batch._replace(action=batch.action + 3))
    assert np.isnan(metrics["tracking_error"])
