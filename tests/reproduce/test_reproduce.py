"""The saddle-point paper's experiments, in their quick form."""

import subprocess
import sys

import numpy as np
import pytest

from pdrl import reproduce
from pdrl.reproduce._common import slope

pytestmark = pytest.mark.trains


@pytest.fixture
def quick(tmp_path):
    def run(name):
        results = reproduce.run(name, tmp_path / "new", quick=True)
        assert (tmp_path / "new" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return results

    return run


def test_names_are_listed_without_loading_jax():
    code = (
        "import sys; from pdrl.reproduce import names; "
        "print(names()['oracle-error'], 'jax' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.startswith("Theorem 4.5")
    assert printed.split()[-1] == "False"


def test_an_unknown_name_gets_a_hint(tmp_path):
    with pytest.raises(ValueError, match="did you mean 'divergence'"):
        reproduce.run("divergance", tmp_path)


def test_slope_recovers_a_power_law():
    sizes = np.array([10, 100, 1000])
    fitted, error = slope(sizes, np.random.default_rng(0).exponential(size=(400, 3)) * sizes**-0.8)
    # The log of a mean of 400 exponentials has a standard deviation of 1/20.
    assert error == pytest.approx(2**0.5 / 20 / np.log(100), rel=0.2)
    assert fitted == pytest.approx(-0.8, abs=3 * error)


def test_divergence(quick):
    results = quick("divergence")
    assert results["Baird/TD/value error"]["min"] > 100
    assert results["Baird/saddle point/residual"]["max"] < 0.1
    assert results["spiral/TD/value error"]["min"] == np.inf
    assert results["spiral/saddle point/value error"]["max"] < 10  # It starts at 14.1.


def test_double_sampling(quick):
    right, biased = [0.5, 1, 0], [0.5, 0.75, 0.25]
    found = list(quick("double-sampling").values())
    np.testing.assert_allclose(found, [biased, right, biased, right], atol=0.03)


def test_two_timescales(quick):
    errors = quick("two-timescales")["dual_error"]
    assert errors[-1] < errors[0] / 2


def test_oracle_error(quick):
    results = quick("oracle-error")["Q-learning"]
    assert max(results["worst_over_bound"][-3:]) < 1
    assert results["median"][-1] > 5 * results["median"][0]


def test_batch_rate(quick):
    results = quick("batch-rate")["Q-learning/k=2"]
    assert results["converged"] == 1
    assert results["residual_slope"] < -0.3


def test_figure1(quick):
    results = quick("figure1")
    assert list(results["(a) CartPole"]) == ["pd-q", "dqn"]
    assert len(results["(d) CartPole"]) == 3
    assert results["(b) MountainCar"]["dqn"]["greedy"][0] == -200
    # A row is a primal rate. The smallest leaves the policy as it began, and 1e-3 and 1e-2 learn.
    returns = np.array(results["adam"])
    untrained, trained = returns[0].mean(), returns[2:4, :4].mean()
    assert trained > max(20, 1.5 * untrained)
