"""Two tanks in series: what can be known, and then its values, with no guess.

The data are simulated. Run as ``python examples/physical_parameters.py [OUTPUT_FOLDER]``.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sysident as si

# Levels in m, areas in m², flows in m³/s. Only the lower level is measured.
tanks = si.greybox.Equations(
    states={"upper": "(pump*u - between)/A1", "lower": "(between - drain)/A2"},
    terms={"between": "a1*sqrt(2*g*upper)", "drain": "a2*sqrt(2*g*lower)"},
    outputs=["lower"],
    inputs=["u"],
    constants={"g": 9.81},
)
print("Before any experiment:", si.greybox.identifiability(tanks), sep="\n")

# The tanks' areas are easy to measure, and knowing them frees the rest.
tanks = tanks.replace(constants={"g": 9.81, "A1": 0.0154, "A2": 0.0154})
print("With the areas known:", si.greybox.identifiability(tanks), sep="\n")

truth = {"pump": 4.0e-5, "a1": 7.1e-5, "a2": 4.9e-5}
rng = np.random.default_rng(0)
u = np.repeat(rng.uniform(0.5, 5, 24), 40)
level = si.greybox.PhysicalModel(tanks, truth, initial=[0.05, 0.3]).simulate(u, dt=5.0)
measured = level + 0.008 * rng.normal(size=level.shape)
data = si.Data(measured, u, 5.0, inputs=["u"], outputs=["lower"], units={"u": "V", "lower": "m"})
train, test = data.split(0.5)

model = si.greybox.fit(train, tanks)
print(model)
for name, (low, high) in model.intervals(0.95).items():
    print(f"{name}: true {truth[name]:.3g}, 95% interval {low:.3g} to {high:.3g}")
print("On the second half:", si.compare(model, test, initial=train))

figure = Figure(figsize=(8, 4.5), layout="constrained")
si.plot.compare({"physical": model, "linearised": model.linearise()}, test, ax=figure)
figure.suptitle("Two tanks (simulated): the half of the record that was not fitted")
figure.savefig(Path(sys.argv[1] if len(sys.argv) > 1 else ".") / "physical_parameters.png", dpi=90)
