"""Score `identify` on real records: ``python -m benchmarks.accuracy.records FOLDER``.

The folder holds records of the DaISy collection (KU Leuven), Box and Jenkins' gas furnace, the DTU
FlexHouse (Bacher and Madsen) and a TCLab step test (Kantor), under the names below.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import sysident as si

RECORDS = {
    "daisy_dryer.dat": ([0], [1]),
    "daisy_robot_arm.dat": ([0], [1]),
    "daisy_CD_player_arm.dat": ([0, 1], [2, 3]),
    "daisy_exchanger.dat": ([1], [2]),
    "daisy_evaporator.dat": ([0, 1, 2], [3, 4, 5]),
    "daisy_heating_system.dat": ([1], [2]),
    "gas_furnace_seriesJ.csv": ([0], [1]),
    "building_flexhouse_PRBS1.csv": (["Ta", "Ps", "Ph"], ["yTi"]),
}


def unaided(folder):
    print("| Record | Order | Method | Fit | Strict fit | Seconds |\n" + "|---" * 6 + "|")
    rows = []
    si.identify(si.read(folder / "daisy_dryer.dat", 0, 1))  # compile the kernels
    for name, columns in RECORDS.items():
        train, test = si.read(folder / name, *columns).split(0.7)
        start = time.process_time()
        model = si.identify(train)
        seconds = time.process_time() - start
        rows.append(
            [*(si.compare(model, test, initial=i).fit.mean() for i in ("estimate", train)), seconds]
        )
        print(
            f"| {name} | {model.order} | {model.report.method} | "
            + " | ".join(f"{x:.1f}" for x in rows[-1])
            + " |"
        )
    (fit, strict, _), seconds = np.mean(rows, axis=0), np.median(rows, axis=0)[2]
    print(f"mean fit {fit:.1f} (target 75), strict {strict:.1f} (71); median {seconds:.2f} s (1)")
    train, test = si.read(folder / "daisy_ballbeam.dat", 0, 1).split(0.7)
    print(
        f"ball and beam, 10 steps: {si.compare(si.identify(train), test, steps=10).fit[0]:.2f} (94)"
    )
    step = si.read(folder / "tclab_step.csv", "Q1", "T1", "Time")
    model = si.identify(step)
    print(f"TCLab step: order {model.order}, gain {model.dc_gain()[0, 0]:.4f} (0.6954)")


def centred(data):
    return data.replace(y=data.y - data.y.mean(axis=0), u=data.u - data.u.mean(axis=0))


def published(folder):
    """The fits in ControlSystemIdentification.jl's documentation, and the textbook ARX."""
    cases = ("daisy_dryer.dat", 3, (95.46, 89.42)), ("daisy_robot_arm.dat", 4, (98.85, 94.08))
    for name, order, targets in cases:
        train, test = centred(si.read(folder / name, 0, 1)).split(0.5)
        for focus, steps, target in zip(
            ("prediction", "simulation"), (1, None), targets, strict=True
        ):
            model = si.state_space(train, order, focus=focus, feedthrough=True, offset=False)
            print(
                f"{name}, order {order}, {focus}: "
                f"{si.compare(model, test, steps=steps).fit[0]:.2f} ({target})"
            )
    model = si.arx(
        centred(si.read(folder / "daisy_dryer.dat", 0, 1)[:300]), na=2, nb=2, nk=3, offset=False
    )
    print(
        f"dryer ARX: A {model.A.round(5)} (-1.27374, 0.39355), "
        f"b {model.B[3:].round(5)} (0.06662, 0.04448)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    warnings.simplefilter("ignore", si.IdentificationWarning)
    unaided(parser.parse_args().folder)
    published(parser.parse_args().folder)
