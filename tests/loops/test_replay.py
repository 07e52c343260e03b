"""The loop that the value-learning algorithms share."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces
from probes import Counter, ProbeParams, counter, train

import pdrl
from pdrl.envs import registry

KEY = jax.random.key(0)
TINY = {"hidden": [8], "num_envs": 2, "batch_size": 8, "buffer_size": 64, "warmup_steps": 0}


def uniform(obs):
    return jnp.full(2, 0.5)


def stored(algo, state):
    replay = pdrl.Replay(batch_size=500, n_step=algo.n_step)
    return replay.sample(KEY, state.experience.buffer, state.iteration - 1, algo.gamma)[0]


@pytest.mark.parametrize("env", [name for name in registry.names() if "MNIST" not in name])
def test_every_environment_trains_with_finite_values(env):
    algo = pdrl.make("pd-q", env, **TINY)
    first = state = algo.init(KEY)
    for key in jax.random.split(KEY, 10 + algo.n_step):
        state, metrics = algo.step(key, state)
    del metrics["train_return"], metrics["episode_length"]  # These wait for an episode to end.
    chex.assert_tree_all_finite((metrics, state.learner, state.scaling))
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, first)  # So no retrace.
    assert state.learner.count > 0


@pytest.mark.parametrize(
    "n_step, expected",
    [
        (1, {(0, 1, 1, 0.5), (1, 2, 1, 0.5), (2, 3, 1, 0.5)}),
        (2, {(0, 2, 1.5, 0.25), (1, 3, 1.5, 0.25), (2, 3, 1, 0.5)}),
    ],
)
def test_replay_holds_the_final_observation_and_not_the_reset(n_step, expected):
    algo = pdrl.make("dqn", counter(), gamma=0.5, n_step=n_step, **TINY)
    batch = stored(algo, train(algo, 10))
    rows = np.stack([batch.obs[:, 0], batch.next_obs[:, 0], batch.reward, batch.discount], axis=1)
    assert set(map(tuple, rows)) == expected


@pytest.mark.parametrize("num_envs, syncs", [(4, 10), (3, 12)])
def test_target_syncs_are_not_skipped(num_envs, syncs):
    algo = pdrl.make("dqn", counter(), target_period=10, **TINY | {"num_envs": num_envs})
    state, seen = algo.init(KEY), 0
    for key in jax.random.split(KEY, syncs * 10 // num_envs):
        state, _ = algo.step(key, state)
        seen += bool(eqx.tree_equal(state.primal, state.learner.target))
    assert seen == syncs


def test_nothing_is_learned_during_warm_up():
    algo = pdrl.make("qrc", counter(), **TINY | {"warmup_steps": 10, "updates_per_step": 3})
    chex.assert_trees_all_equal(train(algo, 5).learner, train(algo, 0).learner)
    assert train(algo, 7).learner.count == 6


def test_with_no_replay_each_transition_is_learned_once_as_it_arrives():
    algo = pdrl.make(
        "dqn",
        counter(terminate_at=3),
        preset="paper",
        buffer_size=0,
        warmup_steps=0,
        learner=pdrl.TD(pdrl.Optimality(), lr=1.0),
        primal=lambda key: pdrl.Linear(lambda obs: jax.nn.one_hot(obs[0].astype(int), 4), 4, 2),
        behaviour=lambda obs: jnp.array([1.0, 0.0]),
        gamma=0.5,
    )
    for iterations, values in [(2, [1, 1, 0]), (5, [1.5, 1.5, 1]), (7, [1.75, 1.5, 1])]:
        np.testing.assert_allclose(train(algo, iterations).primal.weight[:3, 0], values)


def test_the_normaliser_is_part_of_the_policy_and_frozen_in_it():
    class EightOrTwelve(Counter):
        def show(self, state, params):
            return jnp.array([8.0 + 4 * (state.time % 2)])

    class Echo(eqx.Module):
        gain: jax.Array

        def __call__(self, obs):
            return self.gain * obs

    env = EightOrTwelve(), ProbeParams(max_steps_in_episode=2)
    fixed = {"primal": lambda key: Echo(jnp.ones(2)), "lr": 0, "reward_scale": 1}
    algo = pdrl.make("dqn", env, **fixed, **{n: x for n, x in TINY.items() if n != "hidden"})
    state = train(algo, 10).without_experience()
    pdrl.evaluate(algo, KEY, state, 3)
    # The mean is 10. An entry with two values is scaled by the distance between them.
    np.testing.assert_allclose(algo.q_values(state, [12.0]), 0.5, rtol=1e-5)


def test_reward_scaling_never_shows():
    def run(unit):
        env = counter(base_reward=unit, bonus=unit, clock_rate=unit)
        algo = pdrl.make("pd-soft-q", env, temperature=unit, **TINY)
        algo = algo.replace(warmup_steps=8, behaviour=uniform)
        state, metrics = algo.step(KEY, train(algo, 30))
        values = algo.q_values(state, [unit])
        return [*values / unit, metrics["q_value"] / unit, metrics["tracking_error"] / unit**2]

    np.testing.assert_allclose(run(128.0), run(1.0), rtol=1e-3)


@pytest.mark.trains
def test_policies_see_raw_observations():
    def by_parity(obs):
        return jax.nn.one_hot(obs[0].astype(int) % 2, 2)

    env = counter(terminate_at=3, bonus=1.0)
    algo = pdrl.make(
        "pd-eval",
        env,
        policy=by_parity,
        behaviour=uniform,
        gamma=0.5,
        total_steps=30_000,
    )
    state = train(algo)
    np.testing.assert_allclose(algo.q_values(state, [0]), [2.25, 3.25], rtol=0.02)
    np.testing.assert_array_equal(pdrl.evaluate(algo, KEY, state, 3), 4)
    batch = stored(other := pdrl.make("dqn", env, behaviour=by_parity, **TINY), train(other, 9))
    np.testing.assert_array_equal(batch.action, batch.obs[:, 0] % 2)


def test_soft_q_acts_from_the_softmax_of_its_values():
    algo = pdrl.make("pd-soft-q", counter(), temperature=2.0, **TINY)
    state = train(algo, 3)
    drawn = jax.vmap(lambda key: algo.act(key, state, [1.0]))(jax.random.split(KEY, 10_000))
    expected = jax.nn.softmax(algo.q_values(state, [1.0]) / 2)[1]
    assert drawn.mean() == pytest.approx(float(expected), abs=0.02)


def test_environments_and_updates_get_their_own_noise():
    algo = pdrl.make("pd-q", "CartPole-v1", **TINY)
    state = train(algo, 10)
    assert not np.allclose(*state.experience.episodes.envs.obs)
    one, other = (algo.step(key, state)[1]["q_value"] for key in jax.random.split(KEY))
    assert one != other


def test_pytree_observations_and_any_random_draw_work():
    class Nested(Counter):
        def show(self, state, params):
            time = jnp.asarray(state.time)
            return {"cell": time, "more": (jnp.full((2, 2), time, jnp.uint8), time > 0)}

        def step_env(self, key, state, action, params):
            obs, state, reward, *rest = super().step_env(key, state, action, params)
            return obs, state, reward + jax.random.poisson(key, 0.0), *rest

        def observation_space(self, params):
            more = spaces.Tuple([spaces.Box(0, 9, (2, 2)), spaces.Box(0, 1, ())])
            return spaces.Dict({"more": more, "cell": spaces.Discrete(4)})

    algo = pdrl.make("qrc", (Nested(), ProbeParams(terminate_at=2)), gamma=0.5, total_steps=20_000)
    assert algo.task.observations.size == 4 + 4 + 1
    first = {"cell": 0, "more": (np.zeros((2, 2)), False)}
    np.testing.assert_allclose(algo.q_values(train(algo), first), 1.5, rtol=0.02)


def test_bins_span_an_uneven_box():
    class Boxed(Counter):
        def step_env(self, key, state, action, params):
            return super().step_env(key, state, action.sum(), params)

        def action_space(self, params):
            return spaces.Box(jnp.array([-1.0, 0.0]), jnp.array([3.0, 1.0]), (2,))

    bins = pdrl.make("dqn", Boxed(), action_bins=3).loop.agent.actions
    actions = {tuple(np.array(bins.playable(i))) for i in range(bins.count)}
    assert actions == {(x, y) for x in (-1, 1, 3) for y in (0, 0.5, 1)}


def test_a_user_s_operator_and_networks_plug_in():
    class Halved(pdrl.Operator):
        cap: float

        def value(self, values, obs):
            return jnp.minimum(values.mean(), self.cap)

    def network(key):
        return eqx.nn.MLP(1, 2, 16, 1, activation=lambda x: jnp.tanh(x), key=key)

    env = counter(terminate_at=2, base_reward=10.0)
    algo = pdrl.make(
        "qrc", env, operator=Halved(99.0), primal=network, dual=network, gamma=1, total_steps=30_000
    )
    capped = algo.replace(cap=4)  # In the environment's units, whatever the scaling.
    np.testing.assert_allclose(capped.q_values(train(capped), [0.0]), 14, rtol=0.02)


def test_a_large_reward_late_in_a_run_leaves_the_learned_values_alone():
    algo = pdrl.make("dqn", counter(), total_steps=100, target_period=1000, **TINY)
    state = train(algo, 40)
    after, _ = algo.replace(base_reward=1000, lr=0).step(KEY, state)
    assert after.scaling.reward_factor < state.scaling.reward_factor / 50
    for network in (lambda s: s.primal, lambda s: s.learner.target):
        old, new = (network(s)(jnp.ones(1)) / s.scaling.reward_factor for s in (state, after))
        np.testing.assert_allclose(new, old, rtol=1e-4)


@pytest.mark.trains
def test_soft_values_are_found_when_entropy_dwarfs_the_rewards():
    algo = pdrl.make("pd-soft-q", counter(base_reward=1e-4, clock_rate=0.0), gamma=0.5)
    expected = 2e-4 + 0.1 * np.log(2)
    np.testing.assert_allclose(algo.q_values(train(algo), [0.0]), expected, rtol=0.02)


@pytest.mark.trains
def test_qrc_s_preset_solves_mountain_car():
    algo = pdrl.make("qrc", "MountainCar-v0")
    scores = [pdrl.evaluate(algo, KEY, train(algo, seed=seed)).mean() for seed in range(3)]
    assert algo.total_steps <= 50_000
    assert np.median(scores) > -105
