"""Folders that pdrl 0.1.0 wrote open with the metrics, values and actions that they had then."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import released_sweeps
import xarray as xr

DATA = Path(__file__).parents[1] / "data" / "format1"
every_folder = pytest.mark.parametrize("name", released_sweeps.SWEEPS)


def opened(name, tmp_path):
    expected = json.loads((DATA / f"{name}.json").read_bytes())
    return released_sweeps.load(name, shutil.copytree(DATA / name, tmp_path / name)), expected


@every_folder
def test_the_metrics_are_the_same(name, tmp_path):
    result, expected = opened(name, tmp_path)
    xr.testing.assert_equal(result.metrics, xr.Dataset.from_dict(expected["metrics"]))


@every_folder
@pytest.mark.filterwarnings("error:the network or policy is not the one")
def test_the_values_and_actions_are_the_same(name, tmp_path):
    result, expected = opened(name, tmp_path)
    observations = np.array(expected["observations"], np.float32)
    assert len(expected["runs"]) == result.metrics["finished"].sum() > 0
    for run in expected["runs"]:
        where = run.pop("where")
        found = released_sweeps.answers(result, where, observations)
        assert found.keys() == run.keys()
        for kind, values in run.items():
            np.testing.assert_allclose(found[kind], values, 1e-4, 1e-5, err_msg=f"{kind} {where}")


def test_a_run_that_had_not_finished_has_no_state(tmp_path):
    result, _ = opened("unfinished", tmp_path)
    assert result.metrics["finished"].values.tolist() == [True] * 2 + [False] * 4
    with pytest.raises(ValueError, match="not finished"):
        result.state(seed=2)


def test_a_warm_start_keeps_the_stored_scaling(tmp_path):
    result, _ = opened("unfinished", tmp_path)
    algo, stored = result.algorithm(), result.state(seed=0)
    (before,) = stored.scaling.moments
    after = before.update(before.mean[None] + before.scale / 1000)
    np.testing.assert_allclose(after.scale, before.scale, rtol=0.02)
    started = algo.init(jax.random.key(0), start=stored)
    np.testing.assert_allclose(*(algo.q_values(x, np.ones(4)) for x in (started, stored)), 1e-5)
