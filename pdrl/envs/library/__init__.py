"""Environments that ship with pdrl. Each module registers its own with gymnax on import."""
