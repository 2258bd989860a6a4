"""Read logs as engineers saved them: ``python -m benchmarks.accuracy.reading DATA_FOLDER``.

Each output is compared with what pandas or SciPy gives when told the file's layout.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymatreader
from scipy.io import loadmat

import sysident as si

# The file, its input, output and time, and its layout as pandas must be told it.
TEXTS = [
    ("historian_skab.csv", "Voltage", "Temperature", "datetime", {"sep": ";"}),
    (
        "reflow_preamble.log",
        "PWM controller (percent)",
        "Oven temperature (C)",
        "Time (ms)",
        {"skiprows": 2},
    ),
    ("scope_two_header_rows.CSV", "1", "2", "x-axis", {"skiprows": [1]}),
    ("semicolon_decimal_comma.csv", "RH", "T", ["Date", "Time"], {"sep": ";", "decimal": ","}),
]


def show(name: str, data: si.Data, expected: np.ndarray) -> None:
    found, expected = data.y[~np.isnan(data.y)], expected[~np.isnan(expected)]
    verdict = "equal" if np.array_equal(found, expected) else "DIFFER"
    print(f"{name}: {len(found):,} values, {verdict}; dt = {data.dt:g} {data.time_unit}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    for name, source, output, time, layout in TEXTS:
        path = folder / f"messy_{name}"
        show(
            name,
            si.read(path, source, output, time),
            pd.read_csv(path, **layout)[output].to_numpy(),
        )
    path = folder / "messy_ballhoop_v5.mat"
    show("ballhoop_v5.mat", si.read(path, "u", "y", "time"), loadmat(path)["y"])
    path = folder / "messy_ballbeam_v73.mat"
    signals = pymatreader.read_mat(path)["aquisicao_02_mpc_modelo_NARX"]["Y"]
    expected = signals["Data"][signals["Name"].index("In2")]
    show("ballbeam_v73.mat", si.read(path, "In1", "In2", "X/Data"), expected)
    path = folder / "messy_jitter_drone.csv"
    data, frame = si.read(path, "u_pct", "angulo_deg", "tempo_ms"), pd.read_csv(path)
    error = np.abs(data.y[:, 0] - np.interp(data.time, frame["tempo_ms"], frame["angulo_deg"]))
    print(
        f"jitter_drone.csv: within {np.nanmax(error):.2g} of the angle at its own time stamps, "
        f"{np.isnan(error).sum()} samples missing; dt = {data.dt:g} {data.time_unit}"
    )
    try:
        si.read(folder / "messy_arduino_servo.csv", "controlSignal", "enconder(steps)", "time(ms)")
        print("arduino_servo.csv: WRONGLY READ")
    except si.ReadError as error:
        print(f"arduino_servo.csv: refused, as it must be: {str(error).partition(': ')[2]}")


if __name__ == "__main__":
    main()
