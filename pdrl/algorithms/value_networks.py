"""The function classes that settings can name: building one, and whether it suits the task."""

from typing import TYPE_CHECKING, Any

import jax

from pdrl.algorithms.layers import Layers
from pdrl.core import programs
from pdrl.core.settings import setting_fields
from pdrl.learners.descent import trainable
from pdrl.networks.cnn import KERNEL
from pdrl.networks.encoding import Flatten, FourierFeatures
from pdrl.networks.linear import Linear, Tabular

if TYPE_CHECKING:
    from pdrl.algorithms.off_policy import OffPolicy

NETWORKS = ("mlp", "cnn", "tabular", "linear", "basis")
FOURIER_SIZE = 64


def build_network(algo: "OffPolicy", kind: Any, key: jax.Array, output_scale: float = 1.0) -> Any:
    """A network from one of `NETWORKS`, or from the user's function of a key."""
    if callable(kind):
        return kind(key)
    observations, actions = algo.task.observations, algo.num_actions
    flatten = Flatten(observations.categories, observations.starts)
    if kind in ("mlp", "cnn"):
        return Layers.of(algo, kind, actions, duelling=algo.duelling, output_scale=output_scale)(
            key
        )
    if kind == "linear":
        return Linear(flatten, observations.size, actions)
    if observations.num_states is not None:
        return Tabular(observations.num_states, actions)
    return Linear(FourierFeatures(flatten, FOURIER_SIZE), FOURIER_SIZE + 1, actions)


def wants_raw_observations(network: Any) -> bool:
    """Whether normalising would break the network: tables and features are written for raw ones."""
    return isinstance(network, Linear | Tabular)


def refuse_trained(name: str, factory: Any) -> None:
    """Refuse a function of a key that gives stored weights, for use on normalised observations."""
    if factory is None:
        return
    program = programs.trace(lambda key: trainable(factory(key)), jax.random.key(0))
    if not program.reads[0] and any(x.size > 1 and x.dtype.kind == "f" for x in program.captured):
        raise ValueError(
            f"{name} ignores its key and gives weights that exist already, but the scaling of "
            "observations that they were trained with would be left behind. For a warm start from "
            "a pdrl run, call algo.init(key, start=state), which keeps both. For a network that "
            "takes raw observations, set normalise_obs=False"
        )


def check_kinds(algo: Any) -> None:
    """Refuse a function class that cannot take the observations, whichever setting names it."""
    observations, label = algo.task.observations, algo.task.label
    for name in (name for name in setting_fields(algo) if name.endswith("network")):
        kind = getattr(algo, name)
        if kind == "tabular" and observations.num_states is None:
            raise ValueError(
                f"{name}='tabular' needs an observation that is one integer from 0, which "
                f"{label}'s is not; use 'mlp', 'linear' or 'basis'"
            )
        if kind == "cnn" and min(observations.grid_sides or (0,)) < KERNEL:
            raise ValueError(
                f"{name}='cnn' needs an observation that is one array of (height, width) with "
                f"or without channels, at least {KERNEL} high and wide, which {label}'s is "
                "not; use 'mlp'"
            )
