"""Write heater_simulated.csv, the README's example log, into a folder (default: this one).

The plant is 0.7 e^(-12 s)/((120 s + 1)(25 s + 1)) °C per %, with a noisy, quantised sensor.
"""

import sys
from pathlib import Path

import numpy as np

import sysident as si

rng = np.random.default_rng(1)
plant = si.TransferFunction([0.7], np.convolve([120, 1], [25, 1]), delay=12, u0=40, y0=49)
power = np.repeat(np.r_[40, rng.choice([20, 30, 50, 60], 39)], 25)
temperature = plant.simulate(power, dt=2)[:, 0] + 0.08 * rng.normal(size=len(power))
rows = [f"{2 * k},{q},{t:.1f}" for k, (q, t) in enumerate(zip(power, temperature, strict=True))]
lines = ["Simulated heater test (not a measurement)", "Time,Q1,T1", "s,%,°C", *rows, ""]
folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
(folder / "heater_simulated.csv").write_text("\n".join(lines), encoding="utf-8")
