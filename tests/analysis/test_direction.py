"""Which metric is the default, and which way is better, are never guessed."""

import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sweep_toys import labelled, walk

import pdrl

FORMAT_1 = Path(__file__).parents[1] / "data" / "format1"


def renamed(result, **names):
    return pdrl.Result(result.metrics.rename(names), None, None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three metrics of the user's, which end at 9.4 for one drift and at 309 for the other."""
    out = tmp_path_factory.mktemp("scores")
    metrics = dict.fromkeys(("score", "my_return", "my_error"), lambda algo, state: state.position)
    pdrl.sweep(walk(noise=0), 2, {"drift": [0.094, 3.09]}, out, evals=1, metrics=metrics)
    return str(out)


@pytest.mark.parametrize("metric", ["score", "my_return", "my_error", "drift_seen"])
def test_the_report_asks_which_way_is_better(command, folder, metric):
    status, output, errors = command(f"report --metric {metric}", folder)
    assert (status, output) == (2, "")
    assert f"say which way {metric} is better, with --minimise or --maximise" in errors


@pytest.mark.parametrize(
    ("flag", "better", "best"),
    [("--maximise", "higher", "drift=3.09"), ("--minimize", "lower", "drift=0.094")],
)
def test_the_report_prints_the_direction_and_follows_it(command, folder, flag, better, best):
    _, output, _ = command(f"report --metric score {flag}", folder)
    assert f"final score ({better} is better)" in output and f"the seeds: {best}." in output


def test_both_directions_at_once_are_refused(command, folder):
    assert "not both" in command("report --minimise --maximise", folder)[2]


@pytest.mark.parametrize(
    "use",
    [
        lambda result, **way: result.scores("cost", **way).values[0, 0, 0],
        lambda result, **way: result.summary("cost", **way)["mean"].values[0, 0],
        lambda result, **way: result.plot_curves("cost", **way).lines[1].get_ydata()[0] - 0.5,
        lambda result, **w: result.plot_sensitivity("a", "cost", **w).lines[1].get_ydata()[0] - 0.5,
    ],
)
def test_a_failure_falls_on_the_side_that_the_user_names(use):
    final = np.arange(8.0).reshape(2, 2, 2)
    result = labelled(final, final == 0, a=[1, 2], b=[1, 2])
    with pytest.raises(ValueError, match="which way cost is better"):
        use(result)
    assert use(result, minimise=False) < 0 < use(result, minimise=True)
    plt.close("all")


def test_the_direction_is_not_asked_for_where_it_changes_nothing():
    assert labelled([1, 3]).summary("cost")["mean"] == -2


def test_estimated_value_error_is_the_default_where_there_is_no_return():
    result = labelled([[1, 1], [2, 2], [3, 3]], lr=[1, 2, 3])
    logged = renamed(result, **{"return": "estimated_value_error", "cost": "bellman_residual"})
    assert logged.best().settings == {"lr": 1} and logged.scores().name == "estimated_value_error"
    assert renamed(result, cost="estimated_value_error").scores().name == "return"


def test_logged_data_in_format_1_has_no_default_metric(command, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "dataset", tmp_path / "a")
    result = pdrl.load(folder)
    for use in (result.best, result.summary, result.plot_curves):
        with pytest.raises(ValueError, match=r"choose a metric with metric= from .*tracking_error"):
            use()
    assert "choose a metric with --metric" in command("report a")[2]
    errors = result.scores("tracking_error").sel(seed=0)
    assert result.best("tracking_error").settings == {"algorithm": errors.idxmin().item()}
