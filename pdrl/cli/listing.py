"""What `pdrl list` prints."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pdrl import reproduce
from pdrl.algorithms import presets
from pdrl.algorithms.catalogue import ALGORITHMS, make
from pdrl.envs import registry
from pdrl.sweeps import labels


def catalogue() -> None:
    """The algorithms with their presets, and the environments."""
    rows = [(n, entry.summary, ", ".join(presets.names(n))) for n, entry in ALGORITHMS.items()]
    _print(("algorithm", "what it is", "presets"), rows)
    tuned = {name: presets.tuned_tasks(name) for name in ALGORITHMS}
    tasks = [(env, ", ".join(n for n in tuned if env in tuned[n])) for env in registry.names()]
    _print(("environment", "tuned for"), tasks)
    _print(("pdrl reproduce", "what it shows"), reproduce.names().items())
    print("pdrl list ALGO [ENV] shows the settings.")


def settings(name: str, env: str, preset: str | None) -> None:
    """The settings of an algorithm on an environment, with their values in a preset."""
    algo = make(name, env, preset=preset)
    docs = {name: field.metadata["doc"] for name, field in algo.recipe.fields.items()}
    rows = [(name, labels.text(x), docs.get(name, "")) for name, x in algo.settings.items()]
    print(f"{algo.name} on {algo.task.label}")
    _print(("setting", "value", "meaning"), rows)
    absent = [(name, doc) for name, doc in docs.items() if name not in algo.settings]
    _print(("with other parts", "meaning"), absent)


def _print(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = [
        Column(heading, no_wrap=not i, overflow="fold") for i, heading in enumerate(headings)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)
