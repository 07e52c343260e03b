"""The exact figures that a sweep records beside the return, for use in a loop of your own."""

from typing import Protocol

from pdrl.core.module import Metrics, PyTree


class Diagnosed(Protocol):
    """What `pdrl.make` returns."""

    def diagnostics(self, state: PyTree) -> Metrics:
        """The figures for one run."""


def for_sweep(algo: Diagnosed, state: PyTree) -> Metrics:
    """Exact figures for one run, in the environment's reward units. See `Algorithm.diagnostics`."""
    return algo.diagnostics(state)
