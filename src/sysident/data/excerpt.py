"""The liveliest part of a long record, which is enough to choose a structure on."""

from dataclasses import replace
from itertools import cycle, pairwise

import numpy as np

from sysident.data.preparation import Prepared
from sysident.numerics.arrays import Array

_USUAL_SAMPLES, _MOST_SAMPLES, _MOST_PIECES = 15_000, 300_000, 45
_MEMORIES = 60  # an excerpt spans so many of the outputs' correlation times


def excerpt(prepared: Prepared) -> Prepared:
    """A few pieces in which the inputs move most; the record itself if it is short."""
    if prepared.steady or (
        prepared.samples <= _USUAL_SAMPLES and len(prepared.bounds) <= _MOST_PIECES
    ):
        return prepared
    wanted = min(max(_USUAL_SAMPLES, _MEMORIES * max(map(_memory, prepared.y))), _MOST_SAMPLES)
    if prepared.samples <= wanted and len(prepared.bounds) <= _MOST_PIECES:
        return prepared
    pieces = []
    for (start, stop), (experiment, first) in zip(
        prepared.bounds.tolist(), prepared.sources.tolist(), strict=True
    ):
        edges = (
            np.linspace(start, stop, max(1, 3 * (stop - start) // wanted) + 1).astype(int).tolist()
        )
        pieces += [(a, b, experiment, first + a - start) for a, b in pairwise(edges)]
    drivers = prepared.u if prepared.nu else np.nan_to_num(prepared.y)
    movement = np.array([drivers[:, a:b].var(axis=1) * (b - a) for a, b, *_ in pieces]).T
    chosen, samples = [], 0
    for liveliness in cycle(movement):  # each input has its turn
        best = int(np.argmax(liveliness))
        chosen.append(pieces[best])
        samples, movement[:, best] = samples + pieces[best][1] - pieces[best][0], -1.0
        if len(chosen) == len(pieces) or (
            len(chosen) >= len(movement) and (samples >= wanted or len(chosen) >= _MOST_PIECES)
        ):
            break
    table = np.array(sorted(chosen))
    stops = np.cumsum(lengths := table[:, 1] - table[:, 0])
    signals = np.hstack([prepared.signals[:, a:b] for a, b, *_ in table.tolist()])
    bounds = np.column_stack([stops - lengths, stops])
    return replace(
        prepared,
        signals=signals,
        bounds=bounds,
        sources=table[:, 2:],
        has_gaps=bool(np.isnan(signals).any()),
    )


def _memory(signal: Array) -> int:
    """The first power of two at which a centred signal's autocorrelation is below a half."""
    signal, lag = np.nan_to_num(signal), 1
    level = 0.5 * float(signal @ signal)
    while lag < len(signal) and signal[lag:] @ signal[:-lag] > level:
        lag *= 2
    return lag
