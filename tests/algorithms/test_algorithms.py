"""What every algorithm promises. An entry in the catalogue joins this suite."""

import functools
import re

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from probes import counter, train

import pdrl
from pdrl.algorithms.catalogue import ALGORITHMS
from pdrl.experience.collector import PER_EPISODE

pytestmark = pytest.mark.parametrize("name", ALGORITHMS)
KEY = jax.random.key(0)
SMALL = {"hidden": (8,), "num_envs": 2, "batch_size": 8, "buffer_size": 64, "warmup_steps": 0}
SMALL |= {"n_step": 1, "rollout_steps": 8}


@functools.cache
def small(name):
    return pdrl.make(name, "CartPole-v1", **small_settings(name))


def small_settings(name):
    # A `rollout_steps` of None stays so, since that chooses replay.
    in_use = pdrl.make(name, "CartPole-v1").settings
    unused = {"rollout_steps"} if in_use["rollout_steps"] is None else set()
    return {k: v for k, v in SMALL.items() if k in in_use.keys() - unused}


def rate_name(algo):
    return next(n for n in ("actor_lr", "primal_lr", "lr") if n in algo.settings)


def learned(state):
    """The network that `rate_name` moves."""
    parts = state.parts()
    return jax.tree.leaves(parts.get("actor", parts.get("primal")))


def short_run(algo, key):
    def body(state, key):
        return algo.step(key, state)

    return jax.lax.scan(body, algo.init(key), jax.random.split(key, 3))[0]


solo_run = jax.jit(short_run)


def assert_member_matches(batch, index, algo, key):
    member = [np.asarray(leaf)[index] for leaf in learned(batch)]
    chex.assert_trees_all_close(member, learned(solo_run(algo, key)), atol=2e-4)


def test_plain_jit_traces_once_and_donates(name):
    algo = small(name)
    step = jax.jit(algo.step, donate_argnums=1)
    first = state = jax.jit(algo.init)(KEY)
    for key in jax.random.split(KEY, 3):
        state, metrics = step(key, state)
    assert step._cache_size() == 1
    assert all(leaf.is_deleted() for leaf in learned(first))
    assert algo.env_steps(state) == 3 * algo.steps_per_iteration
    chex.assert_tree_all_finite({n: x for n, x in metrics.items() if n not in PER_EPISODE})
    assert all(value.shape == () for value in metrics.values())


def test_a_vmapped_key_matches_its_solo_run_and_no_other(name):
    keys = jax.random.split(KEY, 3)
    batch = jax.jit(jax.vmap(functools.partial(short_run, small(name))))(keys)
    assert_member_matches(batch, 1, small(name), keys[1])
    assert not np.allclose(learned(batch)[0][0], learned(batch)[0][1])


def test_a_vmapped_setting_matches_its_solo_run(name):
    algo = small(name)
    static = small_settings(name)

    def make(rate, gamma, gravity):
        real = {rate_name(algo): rate, "gamma": gamma, "gravity": gravity}
        return pdrl.make(name, "CartPole-v1", **static, **real)

    values = np.array([[1e-3, 0.5, 9.8], [1e-2, 0.9, 5.0]], np.float32)
    batch = jax.jit(jax.vmap(lambda row: short_run(make(*row), KEY)))(values)
    assert_member_matches(batch, 1, make(*values[1]), KEY)
    assert not np.allclose(learned(batch)[0][0], learned(batch)[0][1])


@pytest.mark.parametrize("how", ["pmap", "shard_map"])
def test_a_sharded_run_matches_its_solo_run(name, how):
    run = functools.partial(short_run, small(name))
    keys = jax.random.split(KEY, jax.device_count())
    if how == "pmap":
        batch = jax.pmap(run)(keys)
    else:
        mesh, spec = Mesh(np.array(jax.devices()), ("runs",)), PartitionSpec("runs")
        sharded = jax.shard_map(
            jax.vmap(run), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
        )
        batch = jax.jit(sharded)(keys)
    assert_member_matches(batch, -1, small(name), keys[-1])


def test_a_misshapen_state_is_refused_by_part(name):
    algo = small(name)
    state = algo.init(KEY)
    for part, network in state.parts().items():
        doubled = jax.tree.map(lambda x: jnp.stack([x, x]), network)
        broken = eqx.tree_at(lambda s, part=part: getattr(s, part), state, doubled)
        with pytest.raises(AssertionError, match=part):
            algo.step(KEY, broken)


def test_products_lowered_for_a_tpu_keep_float32(name):
    algo = small(name)

    def products():
        program = jax.jit(algo.step).trace(KEY, algo.init(KEY)).lower(lowering_platforms=("tpu",))
        return re.findall(r"stablehlo\.(?:dot_general|convolution).*", program.as_text())

    assert products()
    assert all("HIGHEST" in line for line in products())
    with jax.default_matmul_precision("bfloat16"):
        assert not any("HIGHEST" in line for line in products())


def test_a_changed_rate_applies_to_an_old_state(name):
    algo = small(name)
    state = solo_run(algo, KEY)
    frozen, _ = algo.replace(**{rate_name(algo): 0}).step(KEY, state)
    moved, _ = algo.step(KEY, state)
    chex.assert_trees_all_equal(learned(frozen), learned(state))
    assert not np.array_equal(learned(moved)[-1], learned(state)[-1])


def test_stepping_past_the_end_keeps_learning(name):
    algo = small(name).replace(total_steps=8)
    late, later = train(algo, 20), train(algo, 21)
    assert not np.array_equal(learned(late)[-1], learned(later)[-1])


def test_a_broken_network_gives_no_plausible_return(name):
    algo = small(name)
    state = solo_run(algo, KEY)
    returns = pdrl.evaluate(algo, KEY, state, episodes=5)
    assert returns.shape == (5,) and returns.min() >= 1
    broken = jax.tree.map(lambda x: x * jnp.nan if eqx.is_inexact_array(x) else x, state)
    assert np.isnan(pdrl.evaluate(algo, KEY, broken, episodes=5)).all()


def test_steps_are_counted_past_32_bits(name):
    algo = small(name).replace(num_envs=1024)
    state = eqx.tree_at(lambda s: s.iteration, small(name).init(KEY), jnp.int32(2**21 + 1))
    assert algo.env_steps(state) == 2_147_484_672 * (algo.steps_per_iteration // 1024)
    with pytest.raises(ValueError, match="total_steps"):
        algo.replace(total_steps=2**31 * algo.steps_per_iteration)


# With gamma = 1/2 and rewards of 10, or 20 for action 1. `v` turns action values into V.
PROBES = {
    "one step": ({"terminate_at": 1}, lambda r, v: r),
    "two steps": ({"terminate_at": 2}, lambda r, v: r + v(r) / 2),
    "a time-out is no end": ({"clock_rate": 0.0}, lambda r, v: r + v(r)),
    "termination wins": ({"terminate_at": 1, "max_steps_in_episode": 1}, lambda r, v: r),
}
STATE_VALUE = {"pd-eval": np.mean, "pd-soft-q": lambda q: 5 * np.logaddexp(*q / 5)}


@pytest.mark.trains
@pytest.mark.parametrize("probe", PROBES)
def test_general_settings_find_a_probe_s_values(name, probe):
    params, answer = PROBES[probe]
    env = counter(base_reward=10.0, bonus=10.0, **params)
    extra = {"temperature": 5} if name == "pd-soft-q" else {}
    algo = pdrl.make(name, env, gamma=0.5, total_steps=100_000, **extra)
    state = train(algo)
    expected = answer(np.array([10.0, 20.0]), STATE_VALUE.get(name, np.max))
    if name == "ppo":
        assert algo.value(state, [0.0]) == pytest.approx(expected[1], rel=0.02)
    else:
        # An on-policy critic stops seeing the action that its actor has given up.
        seen = slice(None) if "behaviour" in algo.settings else 1
        np.testing.assert_allclose(algo.q_values(state, [0.0])[seen], expected[seen], rtol=0.02)
    if not algo.stochastic:
        assert algo.act(KEY, state, np.zeros(1)) == 1
