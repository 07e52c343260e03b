"""Sweeps with a folder in float64. CI also runs this file with JAX_ENABLE_X64=1."""

import equinox as eqx
import jax
import numpy as np
import pytest
import xarray as xr
from sweep_toys import POSITION, small, walk

import pdrl


@pytest.fixture
def float64():
    # Not JAX's context manager, which would not reach the threads that compile.
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def test_a_stopped_sweep_resumes_and_keeps_every_digit(float64, tmp_path):
    def run(**arguments):
        algo = walk(drift=1 + 1e-12, noise=0)
        return algo, pdrl.sweep(algo, 2, out=tmp_path, evals=2, metrics=POSITION, **arguments)

    with pytest.raises(ZeroDivisionError):
        run(checkpoint_every=0.001, callback=lambda event: 1 / (event.step - 100))
    algo, result = run()
    loaded = pdrl.load(tmp_path, algo)
    xr.testing.assert_identical(loaded.metrics, result.metrics)
    assert loaded.state(seed=1).position - 100 == pytest.approx(1e-10, rel=0.01)
    assert loaded.scores("position")[1] == loaded.state(seed=1).position

    jax.config.update("jax_enable_x64", False)
    assert pdrl.load(tmp_path).metrics["position"].dtype == np.float64
    for use in (run, lambda: pdrl.load(tmp_path, walk()).state(seed=0)):
        with pytest.raises(ValueError, match="trained in float64, with JAX_ENABLE_X64=1"):
            use()


only_in_the_float64_pass = pytest.mark.skipif(
    not jax.config.jax_enable_x64, reason="environments are cached in the first precision used"
)


@only_in_the_float64_pass
def test_a_policy_comes_back_from_its_folder(tmp_path):
    result = pdrl.sweep(small("dqn", normalise_obs=True), out=tmp_path, evals=2, episodes=1)
    assert eqx.tree_equal(pdrl.load(tmp_path).state(), result.state())
    assert {leaf.dtype for leaf in jax.tree.leaves(result.state().primal)} == {np.dtype(float)}


@only_in_the_float64_pass
def test_the_command_trains(command):
    status, _, errors = command("train ppo CartPole-v1 --steps 512 --seeds 1 --evals 1 --out a")
    assert (status, errors) == (0, "") and pdrl.load("a").metrics["return"].dtype == np.float64
