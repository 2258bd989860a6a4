"""Time sysident beside its peers: ``python -m benchmarks.speed [MODULE...]``."""

import argparse
import importlib
import os
import pkgutil
import warnings
from pathlib import Path


def duration(seconds: float) -> str:
    scale, unit = next(
        pair
        for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
        if seconds >= pair[0] or pair[1] == "ns"
    )
    return f"{seconds / scale:.3g} {unit}"


def main() -> None:
    found = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name[0] != "_"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help=f"any of {', '.join(found)}; all by default")
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    warnings.simplefilter("ignore")
    names = parser.parse_args().modules or found
    print("| Task | sysident | Peer | Its time | Ratio | Target | Quality |\n" + "|---" * 7 + "|")
    for name in names:
        for row in importlib.import_module(f"benchmarks.speed.{name}").rows():
            ratio = row.peer / row.ours
            verdict = f"{row.target:g}x" + ("" if ratio >= row.target else " (missed)")
            cells = (row.task, duration(row.ours), row.peer_name, duration(row.peer))
            shown = f"{ratio:.0f}" if ratio >= 100 else f"{ratio:.3g}"
            print(f"| {' | '.join(cells)} | {shown}x | {verdict} | {row.quality} |", flush=True)


main()
