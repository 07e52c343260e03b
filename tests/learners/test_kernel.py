"""The kernel estimator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from numpy_mdp import assert_close, greatest, mean_under, softest

import pdrl
from pdrl import exact
from pdrl.learners.kernel import MAX_SAMPLES, ORDERS, KernelEstimator, matern

POLICY = np.array([0.3, 0.7])
OPERATORS = [
    (pdrl.Optimality(), greatest),
    (pdrl.Evaluation(lambda _: jnp.asarray(POLICY)), mean_under(POLICY)),
    (pdrl.Soft(0.5), softest(0.5)),
]


def bessel_matern(distance, order):
    x = np.sqrt(2 * order) * np.maximum(distance, 1e-9)
    return 2 ** (1 - order) / scipy.special.gamma(order) * x**order * scipy.special.kv(order, x)


def random_batch(n=60):
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(n, 2)) * [1, 100]
    discount = 0.8 * (rng.random(n) > 0.2)
    return pdrl.Transition(
        obs, rng.integers(2, size=n), rng.normal(size=n), discount, 0.7 * obs[::-1]
    )


@pytest.mark.parametrize("order", ORDERS)
def test_matern_matches_the_bessel_form(order):
    distance = np.linspace(0, 5, 30)
    assert_close(matern(jnp.asarray(distance), order), bessel_matern(distance, order), 1e-5)


@pytest.mark.parametrize(("operator", "value"), OPERATORS)
def test_the_estimate_is_the_limit_of_repeated_ridge_regression(operator, value):
    batch, n = random_batch(), 60
    q = KernelEstimator(operator, order=2.5, length_scale=0.7, penalty=0.5).fit(batch, 2)
    lengths, ridge = 0.7 * batch.obs.std(0), n * 0.5 * n ** (-7 / 9)  # k = 3.5 and m = 2
    onward = np.zeros((n, 2))
    fits = []
    for chosen in (batch.action == 0, batch.action == 1):
        gram, cross = (
            bessel_matern(np.linalg.norm((x[:, None] - batch.obs[chosen]) / lengths, axis=-1), 2.5)
            for x in (batch.obs[chosen], batch.next_obs)
        )
        fits.append((chosen, cross @ np.linalg.inv(gram + ridge * np.eye(len(gram)))))
    for _ in range(300):
        target = batch.reward + batch.discount * value(onward)
        onward = np.stack([fit @ target[chosen] for chosen, fit in fits], axis=1)
    assert q.converged
    assert_close(jax.vmap(q)(batch.next_obs), onward, 1e-3)


def test_it_approaches_the_exact_values_of_a_continuous_task():
    sampler, operator = exact.Sampler("Ring-pdrl", 0.5), pdrl.Optimality()
    q = KernelEstimator(operator).fit(sampler(jax.random.key(0), 500), 2)
    of_zero = exact.value_error("Ring-pdrl", 0.5, operator, lambda _: jnp.zeros(2))
    assert exact.value_error("Ring-pdrl", 0.5, operator, q) < of_zero / 10


def test_it_vmaps_over_the_penalty():
    def fit(penalty):
        return KernelEstimator(pdrl.Soft(0.5), penalty=penalty).fit(random_batch(), 2)(jnp.ones(2))

    assert_close(jax.vmap(fit)(jnp.array([0.3, 3.0]))[1], fit(3.0), 1e-3)


def test_it_warns_when_there_is_no_fixed_point():
    # Both states lead beyond the data, where a smooth fit magnifies the larger value.
    batch = pdrl.Transition([0.0, 1.0], [0, 0], [0.0, 1.0], [0.0, 0.99], [0.0, 2.0])
    with pytest.warns(UserWarning, match="no fixed point"):
        q = KernelEstimator(pdrl.Optimality(), 2.5, length_scale=30, penalty=1e-5).fit(batch, 2)
    assert not q.converged


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (random_batch(MAX_SAMPLES + 1), "limit is 8,192"),
        (random_batch()._replace(action=np.arange(60)), "action must be from 0 to 1; row 2"),
        (random_batch()._replace(reward=np.full(60, np.nan)), "reward must be finite; row 0"),
        (random_batch()._replace(action=np.zeros(60)), "integer actions"),
    ],
)
def test_bad_batches(batch, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KernelEstimator(pdrl.Optimality()).fit(batch, 2)


def test_an_order_with_no_closed_form_is_refused():
    with pytest.raises(ValueError, match="order must be one of"):
        KernelEstimator(pdrl.Optimality(), order=2)
