"""`Data`: construction, slices and resampling."""

import numpy as np
import pytest

import sysident as si

RAMP = np.arange(10.0)


def test_arrays_are_copied_and_frozen():
    y = np.arange(20, dtype=np.float32)
    data = si.Data(y=y[::2], u=np.ma.masked_equal(range(10), 3))
    y[:] = 0
    assert data.y.dtype == np.float64 and data.y[:, 0].tolist() == (2 * RAMP).tolist()
    assert np.isnan(data.u[3, 0])
    with pytest.raises(ValueError, match="read-only"):
        data.y[0] = 1
    with pytest.raises(AttributeError, match="replace"):
        data.dt = 2


def test_slices_and_splits_keep_time_and_labels():
    data = si.Data(RAMP, RAMP, 0.5, outputs="T", units={"T": "K"}, start=100, reference=-RAMP)
    train, test = data.split(0.7)
    assert (len(train), test.time.tolist(), test.units) == (7, [103.5, 104, 104.5], {"T": "K"})
    thinned = data[-6::2]
    assert (thinned.time.tolist(), thinned.reference[:, 0].tolist()) == (
        [102, 103, 104],
        [-4, -6, -8],
    )
    assert data.replace(outputs="temp").units == {"temp": "K"}


def test_resampling_keeps_slow_waves_and_stops_fast_ones():
    t = np.arange(4000.0)
    slow = si.Data(1e5 + np.sin(0.02 * t) + np.sin(0.6 * t)).resample(dt=10)
    assert slow.y[20:-20, 0] - 1e5 == pytest.approx(np.sin(0.02 * slow.time[20:-20]), abs=2e-3)


@pytest.mark.parametrize("dt", [0.5, 2.5, 4])
def test_resampling_adds_no_delay_between_input_and_output(dt):
    plant = si.TransferFunction([2], [40, 1])
    u = si.signals.prbs(4000, hold=20)
    data = si.Data(plant.simulate(u, dt=1), u).resample(dt)
    error = plant.simulate(data) - data.y
    assert error[100:-100].std() < 0.005 * data.y.std()


def test_resampling_leaves_gaps_missing():
    y = np.ones(100)
    y[40:60] = np.nan
    assert np.flatnonzero(np.isnan(si.Data(y).resample(5).y)).tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: si.Data([]), "at least one sample"),
        (lambda: si.Data([1, np.inf]), r"y\[1\] is inf"),
        (lambda: si.Data([1j]), "real numbers"),
        (lambda: si.Data(["hot"]), "real numbers"),
        (lambda: si.Data(np.ones((2, 1000))), "transposing"),
        (lambda: si.Data(RAMP, RAMP[1:]), "10 samples but u has 9"),
        (lambda: si.Data(RAMP, dt=-1), "dt is -1"),
        (lambda: si.Data(RAMP, start=[1, 2]), "start"),
        (lambda: si.Data(RAMP, origin="Monday"), "ISO"),
        (lambda: si.Data(RAMP, outputs=3), "outputs"),
        (lambda: si.Data(RAMP, outputs=["a", "b"]), "2 names for 1"),
        (lambda: si.Data(RAMP, hold="linear"), "valid options"),
        (lambda: si.Data(RAMP).split(1), "between 0 and 1"),
        (lambda: si.Data(RAMP)[::-1], "reversed"),
        (lambda: si.Data(RAMP).resample(1e-12), "GiB"),
        (lambda: si.Data(RAMP).resample(1e12), "longer than the record"),
        (lambda: si.fir([si.Data(RAMP, RAMP), si.Data(RAMP, RAMP, 2)], nb=1), "resample"),
    ],
)
def test_bad_requests_name_their_cause(call, cause):
    with pytest.raises(si.SysidentError, match=cause):
        call()
