"""Every example, at a small size."""

import os
import runpy
import shlex
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.trains
ROOT = Path(__file__).parent.parent


@pytest.fixture
def example(request, monkeypatch, tmp_path):
    """The `main` of the example that the test is named after."""
    monkeypatch.chdir(tmp_path)
    name = request.node.name.removeprefix("test_")
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


def test_no_example_is_left_out():
    assert all(f"test_{path.stem}" in globals() for path in (ROOT / "examples").glob("*.*"))


def test_learner_loop(example):
    assert example(20_000) < 0.05


def test_own_loop(example):
    assert example() > 200  # A random policy scores 22.
    assert len((ROOT / "examples" / "own_loop.py").read_text().splitlines()) < 40


def test_gymnasium_loop(example):
    first, last = example(10_000)
    assert first < 40 and last > 100


def test_vmap_and_pmap(example):
    returns = example(4000, 2)
    assert returns.shape == (2 * jax.local_device_count(), 3)
    assert np.median(returns[:, -1]) > 100


def test_rate_heat_map(example):
    assert example(400, 2, 2).scores().shape == (2, 2, 2)
    assert Path("rate-heat-map.png").read_bytes().startswith(b"\x89PNG")


def test_custom_environment(example):
    np.testing.assert_allclose(example(20_000), [-10.5, -20.5], atol=0.5)


def test_custom_operator(example):
    assert example(40_000).max() < 0.1


def test_custom_learner(example):
    frozen, trailing = example(20_000)
    assert frozen > 0.5 and trailing < 0.15


def test_logged_evaluation(example):
    assert example(10_000, 50_000) < 0.15


def test_export_policy(example):
    policy, restored = example(4000)
    obs = np.random.default_rng(0).normal(scale=0.1, size=(50, 4)).astype(np.float32)
    np.testing.assert_array_equal(restored.call(obs), jax.vmap(policy)(obs))
    assert set(np.array(restored.call(obs))) == {0, 1}


def test_tpu_pod(tmp_path, command):
    stand_ins = {
        "gcloud": f'echo "${{@: -1}}" >> {shlex.quote(str(tmp_path / "sent"))}',
        "python3": 'touch "${@: -2:1}/pdrl.whl"',
    }
    for name, line in stand_ins.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{line}\n")
        (tmp_path / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    script = ROOT / "examples" / "tpu_pod.sh"
    subprocess.run([script, "pod", "zone", "my runs"], env=environment, check=True)
    *_, install, train = (tmp_path / "sent").read_text().splitlines()
    assert install.endswith("'pdrl.whl[tpu]'")
    # The fixture joins no other host, whatever --distributed says.
    small = "--seeds 1 --steps 400 --evals 1 --episodes 1"
    assert command("", *shlex.split(train)[1:], *small.split())[0] == 0
    assert (tmp_path / "my runs" / "heat-map.png").exists()
