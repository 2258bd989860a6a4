"""From a multivariable plant test to a constrained controller, on a simulated distillation column.

The plant is Wood and Berry's methanol-water column, with its feed as a measured disturbance.
Run ``python examples/multivariable_mpc.py [OUTPUT_FOLDER]``.
"""

import sys
from pathlib import Path

import numpy as np

import sysident as si

LABELS = {
    "inputs": ["reflux", "steam", "feed"],
    "outputs": ["top", "bottom"],
    "units": {"reflux": "lb/min", "steam": "lb/min", "feed": "lb/min", "top": "%", "bottom": "%"},
    "time_unit": "min",
}
FLOWS, PURITIES, SENSOR_NOISE = np.array([1.95, 1.71, 2.45]), np.array([96.0, 4.0]), 0.02


def column(gain=1.0):
    """Each path is a gain, a lag and a dead time."""
    gains = gain * np.array([[12.8, -18.9, 3.8], [6.6, -19.4, 4.9]])
    lags = [[16.7, 21.0, 14.9], [10.9, 14.4, 13.2]]
    denominators = [[[lag, 1.0] for lag in row] for row in lags]
    delays = [[1.0, 3.0, 8.0], [7.0, 3.0, 3.0]]
    return si.TransferFunction(
        gains[..., None], denominators, delay=delays, u0=FLOWS, y0=PURITIES, **LABELS
    )


def plant_test(minutes=1200):
    """All three flows move at once, each to its own random pattern, held for 8 minutes or more."""
    rng = np.random.default_rng(0)
    flows = FLOWS + [0.05, 0.05, 0.15] * np.repeat(
        rng.choice([-1, 1], (minutes // 8, 3)), 8, axis=0
    )
    purities = column().simulate(flows, dt=1.0) + SENSOR_NOISE * rng.normal(size=(minutes, 2))
    return si.Data(y=purities, u=flows, dt=1.0, **LABELS)


def main(folder):
    train, test = plant_test().split(0.75)
    model = si.identify(train)
    print(si.compare(model, test))
    print("identified gains:", model.dc_gain().round(1).tolist())

    mpc = si.control.MPC(
        model,
        disturbances="feed",
        u_limits=([1.7, 1.5], [2.15, 1.9]),
        move_limits=0.02,
        y_limits=(None, [None, 4.3]),
        u0=FLOWS[:2],
    )
    print(f"chosen horizon: {mpc.horizon} min, with {mpc.moves} moves")

    # Since the test, the column's gains have risen by 20%.
    time = np.arange(360)
    setpoint = PURITIES + np.column_stack([1.0 * (time >= 20), -0.5 * (time >= 130)])
    feed = FLOWS[2] - 0.3 * (time >= 240)
    run = si.control.simulate(column(1.2), mpc, setpoint, disturbance=feed, noise=SENSOR_NOISE)
    print("mean error over the last 30 min:", run.error[-30:].mean(axis=0).round(3).tolist())
    print("largest move:", np.abs(np.diff(run.u, axis=0)).max().round(4))

    figure = np.ravel(si.plot.closed_loop(run))[0].figure
    figure.suptitle("MPC on a simulated column; the feed drops at 240 min")
    figure.savefig(folder / "multivariable_mpc.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
