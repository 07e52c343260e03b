"""`pdrl report` on a folder that somebody else wrote stays inside it, and text stays text."""

import csv
import os
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sweep_toys import labelled

from pdrl.sweeps import storage

FORMAT_1 = Path(__file__).parents[1] / "data" / "format1"


@pytest.fixture
def folder_with(tmp_path):
    def write(title="theirs", **axes):
        folder = shutil.copytree(FORMAT_1 / "catch", tmp_path / "shared" / "theirs")
        metrics = labelled(np.ones([*map(len, axes.values()), 2]), **axes).metrics
        storage.write_metrics(folder / "metrics.nc", metrics.assign_attrs(title=title))
        return folder

    return write


def test_links_are_replaced_and_not_written_through(command, folder_with, tmp_path):
    folder, mine = folder_with(), tmp_path / "mine"
    mine.write_text("precious")
    (folder / "summary.csv").symlink_to(mine)
    (folder / "summary.csv.tmp").symlink_to(mine)
    (folder / "curves.png.tmp").symlink_to(tmp_path / "absent")
    os.link(mine, folder / "curves.png")
    assert command("report", str(folder))[0] == 0
    assert mine.read_text() == "precious" and not (tmp_path / "absent").exists()
    assert (folder / "summary.csv").read_text().startswith("runs,")


def test_the_names_of_axes_lead_nowhere_else(command, folder_with, tmp_path):
    names = ["x/../../y", "x\\..\\..\\y", "z" * 300]
    folder = folder_with(**{name: [1, 2] for name in names})
    (folder / "sensitivity-x").mkdir()
    assert command("report", str(folder))[0] == 0
    pictures = list(tmp_path.rglob("*.png"))
    assert len(pictures) == 5 and {path.parent for path in pictures} == {folder}


def test_no_control_code_reaches_the_terminal(command, folder_with):
    folder = folder_with("a\x1b]0;b\x07", **{"n\x1b[2J": ["\x9b31m", "x\u202ey\rz"]})
    status, output, errors = command("report", str(folder))
    assert (status, errors) == (0, "") and output.replace("\n", "").isprintable()
    assert all(text in output for text in (r"a\x1b]0;b\x07", r"n\x1b[2J", r"x\u202ey\rz"))
    metrics = storage.read_metrics(folder / "metrics.nc").rename(cost="c\x1b[2J")
    storage.write_metrics(folder / "metrics.nc", metrics)
    assert r"c\x1b[2J" in command("report --metric other", str(folder))[2]


def test_no_cell_or_heading_is_a_formula(command, folder_with):
    formulas, numbers = ["-2+3*cmd", "-1-cmd|' /C x'!A0", " =1+1", "@SUM(1)"], ["-2.5", "-1e-3"]
    folder = folder_with(**{"=A1": formulas + numbers})
    assert command("report", str(folder))[0] == 0
    with (folder / "summary.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'" + text for text in ("=A1", *formulas)] + numbers


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([0.9995, 0.9999, 1.0], ["0.9995", "0.9999", "1"]),
        (np.float32([0.9, 0.99, 0.9999999]), ["0.9", "0.99", "0.9999999"]),
        ([1000.0, 1001.0, 1002.5], ["1000", "1001", "1002.5"]),
        ([0.12345671, 0.12345672, 0.5], ["0.12345671", "0.12345672", "0.5"]),
        ([1e-4, 10**-3.5, 0.1 + 0.2], ["0.0001", "0.000316228", "0.3"]),
    ],
)
def test_heat_map_ticks_are_distinct_and_true(values, ticks):
    ax = labelled(np.ones((3, 2, 1)), gamma=values, n=[1, 2]).plot_heat_map("gamma", "n")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ticks
    plt.close("all")
