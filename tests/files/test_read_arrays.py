"""Workbooks, MAT-files, DataFrames and dicts."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.io import savemat

import sysident as si

pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")
TIME, U, Y = np.arange(4) / 2, np.array([0.0, 1, 1, 0]), np.array([20.5, 21, 22, 23])


def check(data, dt=0.5):
    assert (data.y.ravel().tolist(), data.u.ravel().tolist()) == (Y.tolist(), U.tolist())
    assert data.dt == dt


def workbook(path, times):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Run")
    rows = [["Oven 3"], [], ["Time", "Q", "T"], ["s", "%", "°C"], *zip(times, U, Y, strict=True)]
    for row in [*rows, [], ["Total", 2, 86.5]]:
        sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_cover_sheet_titles_and_totals(tmp_path):
    path = workbook(tmp_path / "log.xlsx", TIME)
    check(si.read(path, "Q", "T", "Time"))
    check(si.read(path, 1, 2, 0))
    check(si.read(path.rename(tmp_path / "misnamed.csv"), "Q", "T", "Time", sheet="run"))
    with pytest.raises(si.ReadError, match="the sheets are"):
        si.read(tmp_path / "misnamed.csv", "Q", "T", sheet=5)


@pytest.mark.parametrize("form", [datetime.datetime, lambda *parts: datetime.time(*parts[3:])])
def test_a_workbooks_dates_and_clock_times(tmp_path, form):
    path = workbook(tmp_path / "log.xlsx", [form(2024, 3, 1, 0, k) for k in range(4)])
    check(si.read(path, "Q", "T", "Time"), 60)


def test_a_stray_cell_does_not_fill_the_memory(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = 1, 1
    book.save(tmp_path / "log.xlsx")
    with pytest.raises(si.LimitError, match="XFD1000000"):
        si.read(tmp_path / "log.xlsx", outputs=0)


def test_a_mat_file_with_structs_and_matrices(tmp_path):
    path = tmp_path / "log.mat"
    savemat(path, {"t": TIME, "run": {"u": U[:, None], "y": Y}, "both": [U, Y], "short": U[:2]})
    check(si.read(path, "u", "run.y", "t"))
    check(si.read(path, "both(1)", "both(2)", dt=0.5))
    assert si.read(path, outputs="both").y.shape == (4, 2)
    with pytest.raises(si.ReadError, match="'short' has 2"):
        si.read(path, "short", "y")


def test_a_mat_file_of_version_7_3(tmp_path):
    import h5py

    path = tmp_path / "log.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in {"t": TIME, "u": U, "y": Y}.items():
            file.create_dataset(name, data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    check(si.read(path, "u", "y", "t"))


@pytest.mark.parametrize("name", ["log.xlsx", "log.mat"])
def test_a_file_that_was_cut_short(tmp_path, name):
    workbook(tmp_path / "log.xlsx", TIME)
    savemat(tmp_path / "log.mat", {"T": np.arange(100.0)})
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:500])
    with pytest.raises(si.ReadError, match="that can be read"):
        si.read(tmp_path / name, outputs="T")


def test_frames_and_dicts():
    frame = pd.DataFrame({"Q": U.astype(bool), "T": pd.array(Y, dtype="Float64")})
    check(si.read(frame.assign(Time=TIME), "Q", "T", "Time"))
    check(si.read(frame.set_index(pd.Index(TIME, name="Time")), "Q", "T", "Time"))
    check(si.read(frame.set_index(pd.date_range("2024", periods=4, freq="min", tz="UTC")), "Q"), 60)
    check(si.read({"Q": U.tolist(), "T": Y, "Time": TIME}, "Q", "T", "Time"))
    with pytest.raises(si.ArgumentError, match="give arrays to"):
        si.read(np.ones((4, 2)))


def test_the_callers_frame_is_not_changed():
    frame = pd.DataFrame({"T": [1.0, -999, 3]})
    with pytest.warns(si.IdentificationWarning):
        assert np.isnan(si.read(frame, missing=-999).y[1])
    assert frame["T"][1] == -999


def test_a_masked_value_is_missing():
    with pytest.warns(si.IdentificationWarning, match="1 of 4 values"):
        data = si.read({"T": np.ma.array(Y, mask=[0, 1, 0, 0])})
    np.testing.assert_array_equal(data.y[:, 0], [20.5, np.nan, 22, 23])


@pytest.mark.parametrize(
    ("cells", "message"), [([1 + 1j, 2, 3], "complex"), ([[1], [2], [3]], "more than one value")]
)
def test_cells_that_are_not_one_real_number_are_refused(cells, message):
    with pytest.raises(si.ReadError, match=message):
        si.read(pd.Series(cells, dtype=object, name="T"))
