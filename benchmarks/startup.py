"""Wall time of importing, and of the commands, first and later."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOG = [str(Path(__file__).parents[1] / "examples" / "heater_simulated.csv"), "--time", "Time"]
COLUMNS = ["--input", "Q1", "--output", "T1"]
COMMANDS = {
    "fit": ["fit", *LOG, *COLUMNS, "--save", "m.json"],
    "fit --report": ["fit", *LOG, *COLUMNS, "--report", "r.html"],
    "compare": ["compare", "m.json", *LOG],
    "simulate": ["simulate", "m.json", *LOG],
    "tune": ["tune", "m.json"],
    "track": ["track", *LOG, *COLUMNS],
    "fleet": ["fleet", *LOG, *COLUMNS],
}


def seconds(arguments, folder, kernels):
    environment = os.environ | {"NUMBA_CACHE_DIR": kernels, "PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True
    )
    return time.perf_counter() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        own, base = (
            min(seconds(["-c", f"import {names}"], folder, folder) for _ in range(9))
            for names in ("numpy, sysident", "numpy")
        )
        print(f"import sysident: {own - base:.3f} s more than NumPy (target 0.1)")
        print("| Command | First run, s | Later, s |\n|---|---|---|")
        for index, (name, arguments) in enumerate(COMMANDS.items()):
            times = [
                seconds(["-m", "sysident", *arguments], folder, f"{folder}/{index}")
                for _ in range(3)
            ]
            print(f"| `{name}` | {times[0]:.1f} | {min(times[1:]):.1f} |", flush=True)
