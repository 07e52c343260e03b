"""`ac` as a whole: its settings, the states that it samples, and what it learns."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import environment, spaces

import pdrl
from pdrl import reproduce

pytestmark = pytest.mark.trains
KEY = jax.random.key(0)


class Clock(environment.Environment):
    """Shows the time and ends after 6 steps, with no rewards."""

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=6)

    def reset_env(self, key, params):
        return jnp.array(0), environment.EnvState(time=0)

    def step_env(self, key, state, action, params):
        return state.time + 1, environment.EnvState(time=state.time + 1), 0.0, False, {}

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Discrete(7)


class Dartboard(Clock):
    """One throw, whose four coordinates each have another kind of bounds."""

    low, high = np.array([[10, -0.5], [1, -np.inf]]), np.array([[14, 0.1], [np.inf, np.inf]])
    target = np.array([[13, -0.3], [2.5, -1]])

    def step_env(self, key, state, action, params):
        inside = jnp.all((self.low <= action) & (action <= self.high))
        miss = (action - self.target) / np.array([[2, 0.3], [1, 1]])
        return jnp.array(0), state, jnp.where(inside, -jnp.sum(miss**2), jnp.nan), True, {}

    def action_space(self, params):
        return spaces.Box(self.low, self.high, (2, 2))


def trained(algo, key):
    init_key, train_key = jax.random.split(key)
    keys = jax.random.split(train_key, algo.num_iterations)
    return jax.lax.scan(lambda s, k: algo.step(k, s), algo.init(init_key), keys)[0]


def relative_costs(algo, seeds):
    """The first and the last iterate's cost over the optimum's, for each seed."""
    env, params = algo.task.env, algo.task.params
    optimum = env.riccati(params).cost

    def cost(state):
        return 1 + env.excess_cost(params, lambda k, x: algo.act(k, state, x), KEY, 256) / optimum

    def one(key):
        return cost(algo.init(jax.random.split(key)[0])), cost(trained(algo, key))

    return np.transpose(list(map(jax.jit(one), jax.random.split(KEY, seeds))))


@pytest.mark.parametrize("learner", ["fitted", "saddle-point"])
def test_the_last_iterate_is_within_two_percent_of_the_riccati_optimum(learner):
    first, last = relative_costs(pdrl.make("ac", "LQR-pdrl", critic_learner=learner), 2)
    assert first.min() >= 3
    assert last.max() <= 1.02


def test_the_paper_preset_closes_half_of_the_gap():
    first, last = relative_costs(pdrl.make("ac", "LQR-pdrl", preset="paper"), 3)
    assert np.median((last - 1) / (first - 1)) <= 0.5


@pytest.mark.parametrize(
    ("env", "steps", "goal"), [("CartPole-v1", 50_000, 475), ("Pendulum-v1", 100_000, -200)]
)
def test_it_solves_classic_control(env, steps, goal):
    algo = pdrl.make("ac", env)
    score = jax.jit(lambda key: pdrl.evaluate(algo, KEY, trained(algo, key), 100).mean())
    assert algo.num_iterations * algo.steps_per_iteration <= steps
    assert np.median([score(key) for key in jax.random.split(KEY, 3)]) >= goal


def test_it_learns_within_uneven_bounds_of_every_kind():
    algo = pdrl.make("ac", Dartboard(), total_steps=50_000)
    action = algo.act(KEY, jax.jit(trained)(algo, KEY), 0)
    np.testing.assert_allclose(action, Dartboard.target, atol=0.15)


@pytest.mark.parametrize(
    ("restart", "discounted", "weights"),
    [(True, True, [8, 4, 2, 1, 0, 0, 0]), (False, False, [1, 1, 0, 0, 1, 1, 0])],
)
def test_the_states_that_the_gradient_weighs(restart, discounted, weights):
    # The actor sees the second of two rollouts. With a fixed critic, each state's logits then
    # move in proportion to its weight.
    def critic(key):
        return eqx.tree_at(lambda t: t.table, pdrl.Tabular(7, 2), jnp.tile(jnp.eye(2)[0], (7, 1)))

    algo = pdrl.make(
        "ac",
        Clock(),
        gamma=0.5,
        target_updates=2,
        rollout_steps=4,
        restart=restart,
        discounted=discounted,
        actor=lambda key: pdrl.Tabular(7, 2),
        critic=critic,
        critic_lr=0,
        reward_scale=0.25,
    )
    state, _ = algo.step(KEY, algo.init(KEY))
    moved = state.actor.logits.table[:, 0]
    np.testing.assert_allclose(moved / moved.sum(), np.divide(weights, sum(weights)), atol=1e-6)
    np.testing.assert_allclose(algo.q_values(state, 3), [4, 0])
    assert algo.act(KEY, state, 0) == 0


def test_k_j_and_n_make_the_environment_steps():
    algo = pdrl.make("ac", "LQR-pdrl", preset="paper", actor_steps=7, rollout_steps=5, num_envs=2)
    assert algo.replace(target_updates=3).total_steps == 7 * 3 * 10
    assert algo.replace(target_updates=3).num_iterations == 7
    assert algo.replace(total_steps=600).replace(target_updates=3).num_iterations == 20
    with pytest.raises(ValueError, match="actor_steps or total_steps"):
        algo.replace(actor_steps=2, total_steps=1000)


def test_only_the_saddle_point_critic_has_a_dual():
    algo = pdrl.make("ac", "Pendulum-v1")
    assert list(jax.eval_shape(algo.init, KEY).parts()) == ["primal", "actor"]
    algo = algo.replace(lr_ratio=0.5, critic_learner="saddle-point")
    assert list(jax.eval_shape(algo.init, KEY).parts()) == ["primal", "dual", "actor"]


@pytest.mark.parametrize(
    "change",
    [
        {"warm_start": True},
        {"optimizer": "adam"},
        {"batch_size": 4},
        {"baseline": True},
        {"fresh_actions": 2},
        {"projection": False},
        {"averaging": False},
        {"sampled": False},
        {"critic_learner": "saddle-point"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_switch_works_alone_on_the_paper_preset(change):
    def program(algo):
        return str(jax.make_jaxpr(algo.step)(KEY, jax.eval_shape(algo.init, KEY)))

    plain = pdrl.make("ac", Clock(), preset="paper", hidden=4)
    assert program(plain.replace(**change)) != program(plain)


def test_each_real_setting_changes_the_second_step():
    plain = pdrl.make("ac", "LQR-pdrl", preset="paper", rollout_steps=8, critic_steps=4, hidden=8)

    def weights(**change):
        algo = plain.replace(**change)
        state = algo.step(KEY, algo.step(jax.random.key(1), algo.init(KEY))[0])[0]
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(state.actor)])

    np.testing.assert_array_equal(weights(), weights())
    for name in ("trace_decay", "step_offset", "entropy_bonus", "noise_correlation", "lr_floor"):
        assert not np.array_equal(weights(**{name: 0.5}), weights()), name


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"critic_learner": "saddle"}, ValueError, "did you mean 'saddle-point'"),
        ({"lr_ratio": 0.1}, ValueError, "lr_ratio has no effect.*saddle-point"),
        ({"critic_learner": "saddle-point", "averaging": True}, ValueError, "averaging has no"),
        ({"preset": "paper", "hidden": ()}, ValueError, "hidden needs at least one"),
        ({"critic_radius": 3.0}, ValueError, "critic_radius has no effect.*projection"),
        ({"noise_correlation": 1.5}, ValueError, "noise_correlation"),
        ({"rollout_steps": 0}, ValueError, "rollout_steps"),
        ({"max_torque": -1.0}, ValueError, "low bound"),
        ({"actor": pdrl.Tabular(2, 2)}, TypeError, "actor must be a function from a key"),
    ],
)
def test_bad_settings_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        pdrl.make("ac", "Pendulum-v1", **settings)


@pytest.mark.parametrize(("env", "size"), [("CartPole-v1", 4), ("Pendulum-v1", 3)])
@pytest.mark.parametrize("part", ["actor", "critic"])
def test_a_misshapen_network_is_named(env, size, part):
    inputs = 4 if part == "critic" else size
    algo = pdrl.make("ac", env, **{part: lambda key: pdrl.MLP(key, inputs, 5)})
    with pytest.raises(AssertionError, match=rf"{part}.* has shape \(5,\)"):
        algo.init(KEY)


def test_the_theorem_experiment_fits_the_slope_of_its_gaps(tmp_path):
    found = reproduce.run("actor-critic", tmp_path, quick=True)
    assert (tmp_path / "actor-critic.png").stat().st_size > 0
    for letter, step in {"K": np.log(2), "n": np.log(2), "L": np.log(2), "J": 1}.items():
        first, second = found[letter]["gap"]
        assert found[letter]["slope"] == pytest.approx(np.log(second / first) / step, abs=1e-5)
