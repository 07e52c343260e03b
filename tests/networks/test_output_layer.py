import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import pdrl
from pdrl.core.module import wrap
from pdrl.networks.output_layer import scale_outputs

KEY = jax.random.key(0)
OBS = jax.random.normal(KEY, (4, 4))


class TwoHeads(eqx.Module):
    """Its output layers come first, and its frequencies are not trained."""

    value: eqx.nn.Linear
    advantage: eqx.nn.Linear
    body: eqx.nn.Linear
    frequencies: jax.Array

    def __call__(self, obs):
        hidden = jax.nn.relu(self.body(jnp.cos(jax.lax.stop_gradient(self.frequencies) @ obs)))
        return self.value(hidden) + self.advantage(hidden) - self.advantage(hidden).max()


def linear(inputs, outputs):
    return eqx.nn.Linear(inputs, outputs, key=KEY)


NETWORKS = {
    "MLP": lambda: (pdrl.MLP(KEY, 16, 3, (5, 5), layer_norm=True, duelling=True), OBS),
    "CNN": lambda: (pdrl.CNN(KEY, (4, 4), 3, (5,)), OBS),
    "scaled": lambda: (pdrl.ScaledMLP(KEY, 4, 2, (30, 30)), OBS[0]),
    "table": lambda: (jax.tree.map(jnp.ones_like, pdrl.Tabular(3, 2)), jnp.array(1)),
    "equinox": lambda: (eqx.nn.MLP(4, 2, 5, 2, key=KEY), OBS[0]),
    "two heads": lambda: (TwoHeads(linear(5, 1), linear(5, 3), linear(4, 5), OBS), OBS[0]),
    "nnx": lambda: (nnx.Linear(4, 2, rngs=nnx.Rngs(0)), OBS[0]),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_copy_of_a_network_gives_the_factor_times_its_outputs(name):
    network, obs = NETWORKS[name]()
    network = wrap(network)
    tree = {"primal": network, "target": (network,), "count": jnp.ones(())}
    scaled = scale_outputs(tree, network, (obs,), 0.01)
    for copy in (scaled["primal"], scaled["target"][0]):
        np.testing.assert_allclose(copy(obs), 0.01 * network(obs), rtol=1e-4)
    assert scaled["count"] == 1


def test_a_network_that_ends_in_a_squashing_is_left_alone():
    network = wrap(eqx.nn.MLP(4, 2, 5, 1, final_activation=jnp.tanh, key=KEY))
    assert eqx.tree_equal(scale_outputs(network, network, (OBS[0],), 0.01), network)
