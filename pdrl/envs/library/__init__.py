"""Environments that ship with pdrl. Each module registers its own with gymnax on import."""

from pdrl.envs.library import finite, lqr, ring

CLASSES = (finite.FiniteEnv, lqr.LQR, ring.Ring)
