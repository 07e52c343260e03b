"""Presets, which are data: the TOML files in this folder.

Each `[[preset]]` table gives settings to the `algorithms` that it lists, under one `name`, and
only on its `tasks` if it lists any, or with `images = true` only on tasks that show images. With
`given`, it applies only if the user gives `make` those very settings. Later tables win.
"tuned" and "rollouts" start from "general".
"""

import functools
import numbers
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from pdrl.core.settings import unknown

SELECTORS = ("name", "algorithms", "tasks", "images", "given")


def settings(
    algorithm: str, task: str | None, images: bool, preset: str | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The settings of one preset. None stands for "tuned" if there is one, or else "general"."""
    tables = [t for t in _tables(algorithm) if task in t.get("tasks", [task])]
    tables = [t for t in tables if images or not t.get("images")]
    tables = [t for t in tables if all(_is(given.get(n), x) for n, x in t.get("given", {}).items())]
    available = dict.fromkeys(table["name"] for table in tables)
    if preset == "tuned" and preset not in available:
        raise ValueError(f"preset 'tuned' does not exist for {algorithm} here; use 'general'")
    if preset is not None and preset not in available:
        raise ValueError(f"{algorithm}: " + unknown("preset", preset, available))
    layers = (preset,) if preset in ("paper", "theory") else ("general", preset or "tuned")
    return {
        key: value
        for layer in layers
        for table in tables
        if table["name"] == layer
        for key, value in table.items()
        if key not in SELECTORS
    }


def names(algorithm: str) -> list[str]:
    """The presets that an algorithm has on some task."""
    return list(dict.fromkeys(table["name"] for table in _tables(algorithm)))


def tuned_tasks(algorithm: str) -> list[str]:
    """The tasks on which an algorithm has tuned settings."""
    tuned = [table for table in _tables(algorithm) if table["name"] == "tuned"]
    return list(dict.fromkeys(task for table in tuned for task in table["tasks"]))


def _is(value: Any, number: float) -> bool:
    return isinstance(value, numbers.Real) and value == number


@functools.cache
def _tables(algorithm: str) -> list[dict[str, Any]]:
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    texts = [file.read_text(encoding="utf-8") for file in files if file.name.endswith(".toml")]
    tables = [table for text in texts for table in tomllib.loads(text)["preset"]]
    return [table for table in tables if algorithm in table["algorithms"]]
