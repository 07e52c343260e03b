"""The neural networks that an algorithm's settings describe."""

import dataclasses
from typing import Any

import jax

from pdrl.envs.observations import Observations
from pdrl.networks.cnn import CNN
from pdrl.networks.encoding import Flatten
from pdrl.networks.mlp import MLP
from pdrl.networks.scaled import ScaledMLP


@dataclasses.dataclass(frozen=True)
class Layers:
    """A function from a key to a network. Equal ones compare equal, so nothing recompiles.

    Attributes:
        kind: "mlp", "cnn" or "scaled".
        outputs: Their number, or None for a scalar.
        action_size: Of the action, if the network is given one.
    """

    kind: str
    observations: Observations
    outputs: int | None
    hidden: tuple[int, ...]
    activation: str
    layer_norm: bool
    duelling: bool = False
    output_scale: float = 1.0
    action_size: int = 0

    @classmethod
    def of(cls, algo: Any, kind: str, outputs: int | None, **others: Any) -> "Layers":
        """With the algorithm's widths, activation and normalisation, unless `others` differ."""
        shared = {name: getattr(algo, name) for name in ("hidden", "activation", "layer_norm")}
        return cls(kind, algo.task.observations, outputs, **shared | others)

    def __call__(self, key: jax.Array) -> Any:
        names = ("activation", "layer_norm", "duelling", "output_scale")
        options = {name: getattr(self, name) for name in names}
        if self.kind == "cnn":
            shape = self.observations.leaves[0].shape
            options["channels_first"] = self.observations.channels_first
            return CNN(
                key, shape, self.outputs, self.hidden, extra_inputs=self.action_size, **options
            )
        size, flatten = (
            self.observations.size + self.action_size,
            Flatten(self.observations.categories, self.observations.starts),
        )
        if self.kind == "scaled":
            return ScaledMLP(key, size, self.outputs, self.hidden, flatten=flatten)
        return MLP(key, size, self.outputs, self.hidden, flatten=flatten, **options)
