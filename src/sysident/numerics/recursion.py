"""The linear state recursion: every simulation and steady predictor runs through it."""

import numpy as np

from sysident.numerics.arrays import Array, Indices, dense, frozen
from sysident.numerics.compiled import kernel, vector_kernel
from sysident.numerics.linalg import spectral_radius

TINY = 1e-150  # decayed states are cut to zero here, before they turn into slow subnormal numbers
_LIFT, _BLOCKS, _LEAST_LIFTED = 12, 256, 8_000


@vector_kernel
def _advance(
    panels: Array,
    columns: Indices,
    edges: Indices,
    state: Array,
    samples: Array,
    level: Array,
    places: Indices,
    start: int,
    stride: int,
    out: Array,
) -> None:
    """Multiply [state; signals; 1] by a matrix stored as panels of four rows.

    Signal k at time t is ``samples[places[k] + t * stride] - level[k]``.
    """
    order, outputs = len(state), out.shape[1]
    vector, result = np.ones(order + len(places) + 1), np.zeros(4 * (len(edges) - 1))
    for i in range(order):
        vector[i] = state[i]
    for row in range(len(out)):
        now = (start + row) * stride
        for k in range(len(places)):
            vector[order + k] = samples[np.uint64(places[k] + now)] - level[k]
        for panel in range(len(edges) - 1):
            s0 = s1 = s2 = s3 = 0.0
            entry, stop = np.uint64(edges[panel]), np.uint64(edges[panel + 1])
            while entry < stop:
                value = vector[np.uint64(columns[entry])]
                s0 += panels[entry, 0] * value
                s1 += panels[entry, 1] * value
                s2 += panels[entry, 2] * value
                s3 += panels[entry, 3] * value
                entry += np.uint64(1)
            result[4 * panel] = s0
            result[4 * panel + 1] = s1
            result[4 * panel + 2] = s2
            result[4 * panel + 3] = s3
        for i in range(order):
            vector[i] = 0.0 if abs(result[i]) < TINY else result[i]
        for i in range(outputs):
            out[row, i] = result[order + i]
    for i in range(order):
        state[i] = vector[i]


@kernel
def _pack(matrix: Array) -> tuple[Array, Indices, Indices]:
    """Panels of four rows without their zero columns, so that companion forms cost O(n)."""
    height, width = matrix.shape
    count = (height + 3) // 4
    panels, columns = np.zeros((count * width + 1, 4)), np.zeros(count * width + 1, dtype=np.int64)
    edges = np.zeros(count + 1, dtype=np.int64)
    entry = 0
    for panel in range(count):
        for column in range(width):
            used = False
            for i in range(min(4, height - 4 * panel)):
                panels[entry, i] = matrix[4 * panel + i, column]
                used = used or panels[entry, i] != 0.0
            if used:
                columns[entry] = column
                entry += 1
        edges[panel + 1] = entry
    return panels, columns, edges


def run_system(
    system: Array,
    state: Array,
    signals: Array,
    *,
    level: Array | None = None,
    taps: Indices | None = None,
    history: Array | None = None,
) -> tuple[Array, Array]:
    """Run [x⁺; y] = system [x; z; 1] over ``signals`` (N, channels); return y and the last x⁺.

    z(t) is ``signals[t] - level``. With ``taps``, rows of (channel, lag), z_k(t) is that channel
    that many samples earlier, and ``history`` holds the samples before the first.
    """
    channels = signals.shape[1]
    level = np.zeros(channels) if level is None else dense(level)
    direct = np.arange(channels)[:, None] * np.array([1, 0])
    taps = direct if taps is None else np.asarray(taps, dtype=np.int64)
    if (
        len(signals) >= _LEAST_LIFTED
        and np.array_equal(taps, direct)
        and _lifts_well(system, len(state))
    ):
        return _run_lifted(system, state, signals, level)
    packed, state = _pack(dense(system)), np.array(state, dtype=np.float64)
    out = np.empty((len(signals), len(system) - len(state)))
    reach = 0 if history is None else len(history)
    pieces = [(signals, out[reach:])]
    if history is not None and reach:
        pieces.insert(0, (np.vstack([history, signals[:reach]]), out[:reach]))
    for source, part in pieces:
        samples, places, stride = _flat(source)
        places = places[taps[:, 0]] - stride * taps[:, 1]
        _advance(*packed, state, samples, level[taps[:, 0]], places, reach, stride, part)
    return out, state


def _flat(signals: Array) -> tuple[Array, Indices, int]:
    """(N, channels) as a vector, without a copy if it is stored by rows or by columns.

    Also returns where each channel starts, and the distance between its samples.
    """
    count, channels = signals.shape
    if signals.flags.f_contiguous:
        return frozen(signals.T.reshape(-1)), count * np.arange(channels), 1
    return frozen(signals.ravel()), np.arange(channels), channels


def _lifts_well(system: Array, order: int) -> bool:
    """Whether the system is small, and a power of its A keeps the poles where they are."""
    A = system[:order, :order]
    small = 2 < order <= 32 and 1 < system.shape[1] - order <= 8
    return small and spectral_radius(A) <= 1 and np.abs(np.linalg.matrix_power(A, _LIFT)).max() < 10


def _run_lifted(system: Array, state: Array, signals: Array, level: Array) -> tuple[Array, Array]:
    """Step the state `_LIFT` samples at a time; matrix products give the samples between."""
    order, channels = len(state), signals.shape[1]
    units = np.eye(order + _LIFT * channels + 1)  # the state, a block of signals, and 1
    later = units[:order]
    readings: list[Array] = []
    for first in range(order, len(units) - 1, channels):
        both = system @ np.vstack([later, units[first : first + channels], units[-1]])
        later, readings = both[:order], [*readings, both[order:]]
    reading, state = dense(np.vstack(readings).T), np.array(state, dtype=np.float64)
    out, whole = np.empty((len(signals), len(system) - order)), len(signals) // _LIFT * _LIFT
    samples, places, stride = _flat(signals)
    room, pushes = np.ones((_BLOCKS, len(units))), dense(later[:, order:].T)
    for low in range(0, whole, _LIFT * _BLOCKS):
        blocks = room[: (whole - low) // _LIFT]
        _gather(samples, level, places, low, stride, order, blocks)
        _step_blocks(dense(later[:, :order]), state, blocks[:, order:] @ pushes, blocks)
        np.matmul(
            blocks, reading, out=out[low : low + _LIFT * len(blocks)].reshape(len(blocks), -1)
        )
    out[whole:], state = run_system(system, state, signals[whole:], level=level)
    return out, state


@kernel
def _gather(
    samples: Array,
    level: Array,
    places: Indices,
    start: int,
    stride: int,
    first: int,
    blocks: Array,
) -> None:
    """Copy `_LIFT` samples of every signal into each row of ``blocks``, from column ``first``."""
    channels = len(places)
    for row in range(len(blocks)):
        now = (start + row * _LIFT) * stride
        for k in range(channels):
            for t in range(_LIFT):
                value = samples[np.uint64(places[k] + now + t * stride)] - level[k]
                blocks[row, np.uint64(first + t * channels + k)] = value


@vector_kernel
def _step_blocks(A: Array, state: Array, pushes: Array, blocks: Array) -> None:
    """Run x⁺ = A x + push, and put each x at the start of its row of ``blocks``."""
    for row in range(len(blocks)):
        for i in range(len(state)):
            blocks[row, i] = 0.0 if abs(state[i]) < TINY else state[i]
        for i in range(len(state)):
            total = pushes[row, i]
            for j in range(len(state)):
                total += A[i, j] * blocks[row, j]
            state[i] = total


def system_matrix(
    A: Array,
    B: Array,
    C: Array,
    D: Array,
    drift: Array | float = 0.0,
    offset: Array | float = 0.0,
) -> Array:
    """[[A, B, drift], [C, D, offset]], as `run_system` takes it."""
    order = len(A)
    system = np.empty((order + len(C), order + B.shape[1] + 1))
    system[:order, :order], system[:order, order:-1], system[:order, -1] = A, B, drift
    system[order:, :order], system[order:, order:-1], system[order:, -1] = C, D, offset
    return system


def system_blocks(system: Array, order: int) -> tuple[Array, Array, Array, Array]:
    """A, B, C and D of a `system_matrix`, as views."""
    upper, lower = system[:order], system[order:]
    return upper[:, :order], upper[:, order:-1], lower[:, :order], lower[:, order:-1]


def free_responses(A: Array, C: Array, length: int) -> Array:
    """C Aᵗ for t < length, as (t, outputs, order), cut short once it has died out or blown up."""
    outputs, order = C.shape
    rows, power = C, A
    with np.errstate(over="ignore", invalid="ignore"):
        while len(rows) < length * outputs and 1e-16 < np.abs(power).max(initial=0.0) < 1e50:
            rows = np.concatenate([rows, rows[: length * outputs - len(rows)] @ power])
            power = power @ power
    return rows[: length * outputs].reshape(min(len(rows) // outputs, length), outputs, order)


@kernel
def _advance_stretches(
    panels: Array,
    columns: Indices,
    edges: Indices,
    states: Array,
    samples: Array,
    places: Indices,
    stride: int,
    starts: Indices,
    rows: Indices,
    out: Array,
) -> None:
    level = np.zeros(len(places))
    for k in range(len(starts)):
        part = out[rows[k, 0] : rows[k, 1]]
        _advance(panels, columns, edges, states[k], samples, level, places, starts[k], stride, part)


def run_stretches(system: Array, states: Array, signals: Array, bounds: Indices) -> Array:
    """`run_system` on each (start, stop) stretch from its own row of ``states``; zero elsewhere."""
    if len(bounds) == 1 and bounds[0, 1] - bounds[0, 0] == len(signals) >= _LEAST_LIFTED:
        return run_system(system, states[0], signals)[0]
    out, packed = np.zeros((len(signals), len(system) - states.shape[1])), _pack(dense(system))
    _advance_stretches(*packed, states.copy(), *_flat(signals), bounds[:, 0].copy(), bounds, out)
    return out


def run_abreast(system: Array, states: Array, signals: Array, starts: Indices, count: int) -> Array:
    """The outputs (starts, count, ·) from each start and its row of ``states``, which moves on."""
    out = np.empty((len(starts) * count, len(system) - states.shape[1]))
    rows = count * (np.arange(len(starts))[:, None] + np.arange(2))
    _advance_stretches(*_pack(dense(system)), states, *_flat(signals), starts, rows, out)
    return out.reshape(len(starts), count, -1)
