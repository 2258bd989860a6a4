"""Time columns, and how rows are put on an even grid."""

import io

import numpy as np
import pandas as pd
import pytest

import sysident as si

pytestmark = pytest.mark.filterwarnings("error")
STAMPS = pd.date_range("2024-03-13 23:59", periods=6, freq="30s")


def read(times, u=None, y=None, **options):
    count = np.arange(len(times))
    frame = pd.DataFrame(
        {"Time": times, "Q": count % 2 if u is None else u, "T": count if y is None else y}
    )
    return si.read(io.StringIO(frame.to_csv(index=False)), "Q", "T", "Time", **options)


def warned(text):
    return pytest.warns(si.IdentificationWarning, match=text)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M:%S CET",
        "%d.%m.%y %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%y %H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%Y年%m月%d日 %H:%M:%S",
    ],
)
def test_dates(form):
    data = read(STAMPS.strftime(form))
    assert (len(data), data.dt, data.origin) == (6, 30, "2024-03-13T23:59:00")


@pytest.mark.parametrize(
    "numbers",
    [STAMPS.strftime("%Y%m%d%H%M%S"), (STAMPS - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")],
)
def test_numbers_that_are_dates(numbers):
    with warned("read as dates"):
        data = read(numbers)
    assert (len(data), data.dt, data.origin) == (6, 30, "2024-03-13T23:59:00")


@pytest.mark.parametrize(
    ("times", "dt", "unit"),
    [
        (STAMPS.strftime("%H:%M:%S"), 30, "s"),
        (STAMPS[::-1].strftime("%H:%M:%S"), 30, "s"),
        (pd.to_timedelta(10 * np.arange(6), "h"), 36000, "s"),
        (pd.date_range("2024-10-27 01:00", periods=6, freq="h", tz="Europe/Berlin"), 3600, "s"),
        (1.7e9 + 0.1 * np.arange(6), 0.1, "s"),
        (1_700_000_000_000 + 20 * np.arange(6), 20, "ms"),
        (45000 + 0.01 * np.arange(6), 0.01, "s"),
        ([f"{k} min" for k in range(6)], 1, "min"),
    ],
)
def test_other_clocks(times, dt, unit):
    data = read(times)
    assert (len(data), data.dt, data.time_unit) == (6, dt, unit)


def test_a_date_and_a_clock_in_two_columns():
    rows = "".join(f"{stamp:%d/%m/%Y;%H:%M:%S};1\n" for stamp in STAMPS)
    data = si.read(io.StringIO("Date;Clock;T\n" + rows), time=["Clock", "Date"], time_unit="min")
    assert (len(data), data.dt, data.origin) == (6, 0.5, "2024-03-13T23:59:00")


def test_a_word_among_dates_in_a_later_chunk(monkeypatch):
    monkeypatch.setattr("sysident.files.text_log._CHUNK_CELLS", 15)
    with warned("without a time.*line 8"):
        assert read([*STAMPS, "Bad"]).dt == 30


def test_day_and_month_are_never_guessed():
    days = ["01/02/2024", "02/02/2024", "03/02/2024"]
    with pytest.raises(si.ReadError, match=r"line 3.*date_format='%d/%m/%Y' or '%m/%d/%Y'"):
        read(days)
    assert read(days, date_format="%d/%m/%Y", time_unit="d").dt == 1
    with warned("either way round"):
        assert read(["01/02/2024 10:00", "01/02/2024 10:05"]).origin is None


def test_two_rows_with_one_time():
    first = read([0, 0, 1, 2], u=[0, 50, 50, 50], y=[20, 20, 21, 22])
    assert (first.u.ravel().tolist(), first.start) == ([0, 50, 50, 50], -1)
    with warned("repeated on line 4"):
        later = read([0, 1, 1, 2], u=[0, 0, 50, 50], y=[20, 20, 20, 21])
    assert later.u.ravel().tolist() == [0, 50, 50]


def test_a_gap_is_missing():
    with warned("3 of 8 samples.*line 5"):
        data = read([0, 1, 2, 6, 7])
    np.testing.assert_array_equal(data.y.ravel(), [0, 1, 2, np.nan, np.nan, np.nan, 3, 4])
    assert np.isnan(data.u[3:6]).all()


def test_jittered_rows_keep_their_place_in_time():
    times = np.cumsum(np.random.default_rng(0).gamma(40, 1 / 40, 3000))
    with warned("resampled"):
        data = read(times, u=times > 2500, y=np.sin(0.05 * times))
    assert data.y[:-1, 0] == pytest.approx(np.sin(0.05 * data.time[:-1]), abs=2e-3)
    assert set(data.u.ravel()) == {0, 1}
    assert data.time[np.argmax(data.u)] == pytest.approx(2500, abs=2)


def test_stamps_with_too_few_digits_leave_the_samples_alone():
    data = read(np.round(np.arange(300) / 30, 2))
    assert data.y.ravel().tolist() == list(range(300))
    assert data.dt == pytest.approx(1 / 30, rel=1e-3)


def test_another_sample_time():
    assert read(np.arange(100), dt=5).y.ravel() == pytest.approx(np.arange(0, 100, 5))
    with warned("lack values"):
        fine = read([0, 1, 2], dt=0.5)
    assert fine.u.ravel().tolist() == [0, 0, 1, 1, 0]
    np.testing.assert_array_equal(fine.y.ravel(), [0, np.nan, 1, np.nan, 2])


def test_inputs_logged_on_change():
    with pytest.warns(si.IdentificationWarning):
        data = read([0, 1, 2, 5, 6], u=[7, np.nan, np.nan, 9, np.nan], on_change=True)
    assert data.u.ravel().tolist() == [7, 7, 7, 7, 7, 9, 9]
    assert np.isnan(data.y).sum() == 2


@pytest.mark.parametrize(
    ("times", "options", "cause"),
    [
        ([0, 1, 2, 0.5, 4], {}, "backwards on line 5.*skip_lines="),
        ([3, 3, 3], {}, "never moves"),
        (np.arange(100) // 4, {}, "coarser than the sampling.*dt="),
        ([0, 1, 2, 3, 1e9], {}, "past the limit.*line 6"),
        ([0, 500, 1000], {"dt": 0.5}, "own unit"),
        ([*STAMPS, "2024-13-45 10:00:00"], {}, "line 8.*date_format="),
        (STAMPS, {"date_format": "%d.%m.%Y"}, "line 2.*does not fit"),
        (STAMPS, {"time_unit": "weeks"}, "can be given in"),
    ],
)
def test_bad_times_name_their_line(times, options, cause):
    with pytest.raises(si.SysidentError, match=cause):
        read(times, **options)


def test_a_duration_that_pandas_would_misread_is_refused():
    assert read(["PT0.5S", "PT1.0S", "PT1.5S"]).dt == 0.5
    with pytest.raises(si.ReadError, match=r"line 2 has the duration 'PT1\.5H'"):
        read(["PT1.5H", "PT2.5H", "PT3.5H"])
