"""The papers' theorems as experiments.

Each public module here is one. The first line of its docstring is its summary, and its
`run(out, quick)` writes `out/NAME.png`, prints its figures and returns them.
"""

import ast
import importlib
import pkgutil
from importlib import resources
from pathlib import Path
from typing import Any


def names() -> dict[str, str]:
    """Each experiment's name and summary. They are read from the source, so JAX is not loaded."""
    modules = [m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_")]
    return {module.replace("_", "-"): _summary(module) for module in sorted(modules)}


def run(name: str, out: Path | str, quick: bool = False) -> dict[str, Any]:
    """Run one experiment, and write its figure into the folder `out`.

    `quick` takes few seeds and steps. That shows that it runs, but its figures mean little.
    """
    from pdrl.core.settings import unknown

    spelled = str(name).lower().replace("_", "-")
    if spelled not in names():
        raise ValueError(unknown("experiment", name, names()))
    Path(out).mkdir(parents=True, exist_ok=True)
    module = importlib.import_module(f"{__name__}.{spelled.replace('-', '_')}")
    return module.run(Path(out), quick)


def _summary(module: str) -> str:
    source = resources.files(__name__).joinpath(f"{module}.py").read_text(encoding="utf-8")
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
