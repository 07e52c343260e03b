import os
from pathlib import Path

import pytest

from pdrl.cli import commands

# Set before JAX starts, and inherited by the processes that tests launch.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "jax")
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")  # Most time is compiling.
os.environ.setdefault("MPLBACKEND", "agg")


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Compiled programs hold memory maps, and the whole suite's would pass Linux's 65,530."""
    yield
    import jax

    jax.clear_caches()


@pytest.fixture
def command(monkeypatch, tmp_path, capsys):
    """Runs pdrl in this process, where JAX has started already, and gives status and output."""
    monkeypatch.setattr(commands, "_start_jax", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(line, *more):
        try:
            status = commands.main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
