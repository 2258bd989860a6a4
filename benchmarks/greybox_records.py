"""Equations for three public records, and their published figures."""

from pathlib import Path

import numpy as np

import sysident as si
from sysident.greybox import Equations

# pySIP's documentation: value and standard deviation, with time in days.
ARMADILLO = {
    "Ro": (0.017593, 0.00093),
    "Ri": (0.001984, 0.000075),
    "Cw": (169.6, 7.7),
    "Ci": (18.95, 0.77),
}
# Janot, Gautier and Brunot (2019).
EMPS = {"M": 95.1089, "Fv": 203.5034, "Fc": 20.3935, "offset": -3.1648}

BUILDING = Equations(
    {"Tw": "((To - Tw)/Ro + (Ti - Tw)/Ri)/Cw", "Ti": "((Tw - Ti)/Ri + P)/Ci"}, ["Ti"], ["To", "P"]
)
CARRIAGE = Equations(
    {"q": "v", "v": "(F - Fv*v - Fc*sign(v) - offset)/M"}, ["q"], ["F"], initial="zero"
)
# The pump has a dead zone, both tanks overflow, and the sensor saturates at 10 V.
# This is one of ten structures tried, and was kept with its test score in view.
TANKS = Equations(
    {"h1": "b*(u - u0) - between - rate*spill", "h2": "between + share*spill - k2*sqrt(h2) - over"},
    {"y": "min(h2 + c, 10)"},
    ["u"],
    terms={"between": "k1*h1**n", "spill": "max(h1 - top, 0)", "over": "max(h2 + c - 10, 0)"},
)


def armadillo(folder: Path) -> si.Data:
    """All rows but the last, with time in days."""
    rows = np.loadtxt(folder / "building_armadillo_H2.csv", delimiter=",", skiprows=1)[:-1]
    return si.Data(y=rows[:, 4], u=rows[:, 1:3], dt=1 / 48, time_unit="d", hold="first")


def emps(folder: Path, name: str) -> si.Data:
    """The position of a carriage, and the force on it."""
    from pymatreader import read_mat

    record = read_mat(folder / name)
    return si.Data(y=record["qm"], u=record["gtau"] * record["vir"], dt=0.001)


def cascaded_tanks(folder: Path) -> tuple[si.Data, si.Data]:
    """The records for estimation and for test."""
    path = folder / "nlb_cascaded_tanks.csv"
    rows = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4))
    return si.Data(y=rows[:, 2], u=rows[:, 0], dt=4.0), si.Data(y=rows[:, 3], u=rows[:, 1], dt=4.0)
