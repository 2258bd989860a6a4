"""From one step test to PID settings: ``python examples/step_test_to_pid.py [FOLDER]``.

The oven and its log are simulated. It has three lags, so the fitted two are an approximation.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sysident as si

DT = 2.0
LABELS = {"inputs": ["heater"], "outputs": ["temp"], "units": {"heater": "%", "temp": "°C"}}
oven = si.Process(1.6, [120, 25, 6], delay=11, u0=35, y0=140, **LABELS)

heater = np.repeat([35.0, 45.0], [25, 275])
temp = oven.simulate(heater, dt=DT)[:, 0] + 0.1 * np.random.default_rng(0).normal(size=300)
log = si.Data(temp, heater, DT, **LABELS)

model = si.process(log, poles=2)
print(model)

tunings = {
    "lambda PI": si.control.tune_pid(model, "lambda", dt=DT),
    "SIMC PI": si.control.tune_pid(model, "simc", dt=DT),
    "optimal PID": si.control.tune_pid(model, derivative=True, max_sensitivity=1.6, dt=DT),
}

# Each controller meets the three-lag oven: a set-point step, then a load worth 10% of the heater.
setpoint, load = np.repeat([140.0, 150.0], [20, 880]), np.repeat([0.0, -10.0], [450, 450])
runs = {}
for name, tuning in tunings.items():
    pid = tuning.controller(u_limits=(0, 100), b=0.5 if tuning.kd else 1.0)
    runs[name] = si.control.simulate(oven, pid, setpoint, load=load, noise=0.02)
    peak = si.control.margins(oven, pid).max_sensitivity
    error = DT * np.abs(runs[name].error[450:]).sum()
    print(f"\n{tuning}\n  on the three-lag oven: Ms {peak:.2f}, load error {error:.0f} °C s")

figure = Figure(figsize=(11, 5), layout="constrained")
axes = figure.subplot_mosaic([["test", "output"], ["test", "input"]], width_ratios=[2, 3])
si.plot.compare(model, log, initial="rest", ax=axes["test"])
si.plot.closed_loop(runs, ax=[axes["output"], axes["input"]])
figure.suptitle("A simulated oven: the step test, and three tunings from it")
figure.savefig(Path(sys.argv[1] if len(sys.argv) > 1 else ".") / "step_test_to_pid.png", dpi=80)
