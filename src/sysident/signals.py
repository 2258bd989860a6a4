"""Test signals that stay within amplitude limits, and are uncorrelated across inputs.

Each has shape (n,) or, with ``channels``, (n, channels). ``limits`` is (low, high), each one
number or one for each channel. Frequencies are in rad per time unit.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError, check_count, check_memory, check_option, check_positive
from sysident.numerics.arrays import Array, Indices, broadcast, real_array

__all__ = ["chirp", "multisine", "prbs", "steps"]

Limits = tuple[ArrayLike, ArrayLike]
LONGEST_REGISTER = 28
LONGEST_MULTISINE = 2**22


def prbs(
    n: int,
    *,
    channels: int | None = None,
    limits: Limits = (-1.0, 1.0),
    hold: int = 1,
    register: int | None = None,
    seed: int = 0,
) -> Array:
    """A maximum-length binary sequence, each bit of which lasts ``hold`` samples.

    It repeats after 2**register - 1 bits; by default, not within ``n`` samples. The channels are
    one sequence at shifts spread evenly over its period.

    >>> u = prbs(127, limits=(40, 60))
    >>> sorted(set(u.tolist())), int((u == 60).sum())
    ([40.0, 60.0], 64)
    """
    from scipy.signal import max_len_seq

    n, width, low, high = _checked(n, channels, limits)
    hold = min(check_count("hold", hold, 1), n)
    bits = -(-n // hold)
    if register is None:
        register = max(bits, 4 * width).bit_length()
    period = 2 ** check_count("register", register, 2, LONGEST_REGISTER) - 1
    if period < width:
        raise ArgumentError(f"register is {register}, too short for {width} different channels")
    state = (int(_generator(seed).integers(1, period + 1)) >> np.arange(register)) & 1
    shifts = np.arange(width) * period // width
    sequence = max_len_seq(register, state, min(period, bits + int(shifts[-1])))[0]
    places = (np.arange(n)[:, None] // hold + shifts) % period
    return _within(2.0 * sequence[places] - 1, low, high, channels)


def multisine(
    n: int,
    *,
    band: tuple[float, float] | None = None,
    frequencies: ArrayLike | None = None,
    dt: float = 1.0,
    channels: int | None = None,
    limits: Limits = (-1.0, 1.0),
    periods: int = 1,
    seed: int = 0,
) -> Array:
    """A sum of equally strong sines, with the phases that give most power within the limits.

    The ``n`` samples hold ``periods`` whole periods. The sines are all the harmonics of that
    period within ``band``, or those nearest to ``frequencies``. They are dealt to the channels in
    turn, which makes the channels uncorrelated at every lag. The phases start as Schroeder's, and
    are improved by clipping the peaks and restoring the amplitudes, again and again.

    >>> u = multisine(1000, band=(0.1, 1.0))
    >>> bool(np.abs(u).max() / u.std() < 1.5)
    True
    """
    n, width, low, high = _checked(n, channels, limits)
    if n % check_count("periods", periods, 1):
        raise ArgumentError(f"n is {n}; pass a multiple of periods, which is {periods}")
    period = check_count("n / periods", n // periods, 3, LONGEST_MULTISINE)
    lines = _lines(period, check_positive("dt", dt), band, frequencies)
    if len(lines) < width:
        raise ArgumentError(
            f"{len(lines)} harmonics of 2π/({period} dt) were chosen for {width} channels; "
            "each needs at least one, so widen the band or lengthen the period"
        )
    generator = _generator(seed)
    waves = [_low_crest(period, lines[k::width], generator) for k in range(width)]
    return _within(np.tile(np.column_stack(waves), (periods, 1)), low, high, channels)


def chirp(
    n: int,
    *,
    band: tuple[float, float] | None = None,
    dt: float = 1.0,
    channels: int | None = None,
    limits: Limits = (-1.0, 1.0),
    sweep: Literal["log", "linear"] = "log",
) -> Array:
    """A sine whose frequency rises across ``band``, from the middle of the limits.

    The default band runs from two cycles in the record to half the Nyquist frequency. Each further
    channel starts later in the sweep and wraps round, so no two are at one frequency together.

    >>> chirp(500, band=(0.5, 20.0), dt=0.05, channels=2).shape
    (500, 2)
    """
    n, width, low, high = _checked(n, channels, limits)
    check_option("sweep", sweep, ("log", "linear"))
    dt = check_positive("dt", dt)
    first, last = (min(4 / n, 0.25) * np.pi, np.pi / 2) if band is None else _band(band, dt)
    if sweep == "log" and first == 0:
        raise ArgumentError("band starts at 0; start it higher, or pass sweep='linear'")
    progress = ((np.arange(n)[:, None] + 0.5) / n + np.arange(width) / width) % 1
    if sweep == "log":
        turns = first * (last / first) ** progress
    else:
        turns = first + (last - first) * progress
    return _within(np.sin(np.cumsum(turns, axis=0) - turns), low, high, channels)


def steps(
    n: int,
    *,
    channels: int | None = None,
    limits: Limits = (-1.0, 1.0),
    hold: int | tuple[int, int] | None = None,
    seed: int = 0,
) -> Array:
    """Steps among levels that cover the limits evenly, in a random order.

    Each lasts ``hold`` samples, or a random number within (shortest, longest); by default a
    tenth of the record, or less with many channels. Of many orders, each channel takes the one
    least correlated with the channels before it.

    >>> sorted(set(steps(50, limits=(0, 100), hold=10).tolist()))
    [0.0, 25.0, 50.0, 75.0, 100.0]
    """
    n, width, low, high = _checked(n, channels, limits)
    generator = _generator(seed)
    lengths = _step_lengths(n, max(n // max(10, 5 * width), 1) if hold is None else hold, generator)
    if len(lengths) <= width:
        raise ArgumentError(
            f"{n} samples have room for {len(lengths)} levels, but {width} channels need at least "
            f"{width + 1}; pass a shorter hold or a larger n"
        )
    ladder = np.linspace(-1, 1, len(lengths))
    tries = int(np.clip(1e6 // len(lengths), 1, 2000))
    levels = [generator.permutation(ladder)]
    for _ in range(1, width):
        orders = generator.permuted(np.tile(ladder, (tries, 1)), axis=1)
        overlap = _standardised(orders, lengths) @ _standardised(np.array(levels), lengths).T
        levels.append(orders[np.argmin(np.abs(overlap).max(axis=1))])
    return _within(np.repeat(np.column_stack(levels), lengths, axis=0), low, high, channels)


def _checked(n: int, channels: int | None, limits: Limits) -> tuple[int, int, Array, Array]:
    n = check_count("n", n, 1)
    width = 1 if channels is None else check_count("channels", channels, 1, 200)
    check_memory("the signal", float(n) * width, "pass a smaller n")
    try:
        lowest, highest = limits
    except TypeError, ValueError:
        raise ArgumentError(f"limits is {limits!r}; pass (low, high)") from None
    low, high = (broadcast("a side of limits", side, (width,)) for side in (lowest, highest))
    if np.any(low >= high):
        raise ArgumentError(f"limits is {limits!r}; pass (low, high) with low below high")
    return n, width, low, high


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(check_count("seed", seed))


def _within(unit: Array, low: Array, high: Array, channels: int | None) -> Array:
    """From [-1, 1] to the limits, which are met exactly and never passed by rounding."""
    signal = np.clip(low * ((1 - unit) / 2) + high * ((1 + unit) / 2), low, high)
    return signal[:, 0] if channels is None else signal


def _band(band: tuple[float, float], dt: float) -> tuple[float, float]:
    """The ends of a band, in rad per sample."""
    ends = real_array("band", band) * dt
    if ends.shape != (2,) or not 0 <= ends[0] <= ends[1] <= np.pi * (1 + 1e-9) or ends[1] == 0:
        raise ArgumentError(
            f"band is {band!r}; pass (low, high) in rad per time unit, between 0 and the Nyquist "
            f"frequency π/dt = {np.pi / dt:.6g}"
        )
    return float(ends[0]), float(ends[1])


def _lines(
    period: int, dt: float, band: tuple[float, float] | None, frequencies: ArrayLike | None
) -> Indices:
    """The harmonics to excite. That at the Nyquist frequency has no phase, and is left out."""
    spacing, top = 2 * np.pi / period, (period - 1) // 2
    if frequencies is None:
        first, last = (0.0, np.pi) if band is None else _band(band, dt)
        lowest = max(int(np.ceil(first / spacing - 1e-9)), 1)
        return np.arange(lowest, min(int(last / spacing + 1e-9), top) + 1)
    if band is not None:
        raise ArgumentError("band and frequencies are both given; pass one of them")
    lines = np.round(real_array("frequencies", frequencies) * dt / spacing)
    if np.any(lines < 1) or np.any(lines > top):
        raise ArgumentError(
            f"frequencies must lie between {spacing / dt:.6g}, which is one cycle in the period, "
            f"and {top * spacing / dt:.6g}, just below the Nyquist frequency"
        )
    return np.unique(lines).astype(np.int64)


def _low_crest(period: int, lines: Indices, generator: np.random.Generator) -> Array:
    """One period with a peak of 1."""
    from scipy.fft import irfft, rfft

    spectrum = np.zeros(period // 2 + 1, dtype=np.complex128)
    schroeder = -2 * np.pi * np.cumsum(np.diff(lines, prepend=0) * np.arange(len(lines)))
    spread = schroeder / len(lines) + generator.uniform(0, 2 * np.pi)
    rounds = int(np.clip(2e7 // period, 10, 300))
    best, least = np.zeros(period), np.inf
    # Schroeder's phases suit evenly spaced lines, and random ones suit the others.
    for phases in (spread, generator.uniform(0, 2 * np.pi, len(lines))):
        spectrum[lines] = np.exp(1j * phases)
        for level in np.linspace(0.7, 0.95, rounds):
            wave = irfft(spectrum, period)
            peak = np.abs(wave).max()
            if peak < least:
                best, least = wave, peak
            clipped = rfft(np.clip(wave, -level * peak, level * peak))[lines]
            spectrum[lines] = clipped / np.maximum(np.abs(clipped), 1e-300)
    return best / least


def _step_lengths(n: int, hold: int | tuple[int, int], generator: np.random.Generator) -> Indices:
    """Lengths that sum to n. The last is cut short where the record ends."""
    span = list(hold) if isinstance(hold, tuple | list) else [hold, hold]
    if len(span) != 2:
        raise ArgumentError(f"hold is {hold!r}; pass a number of samples, or (shortest, longest)")
    shortest = check_count("hold", span[0], 1)
    longest = check_count("the longest hold", span[1], shortest)
    drawn = generator.integers(min(shortest, n), min(longest, n) + 1, -(-n // shortest))
    ends = np.cumsum(drawn)
    return np.diff(ends[ends < n], prepend=0, append=n)


def _standardised(levels: Array, lengths: Indices) -> Array:
    """Rows whose inner products are the correlations of their signals."""
    weighted = (levels - (levels @ lengths / lengths.sum())[:, None]) * np.sqrt(lengths)
    return np.asarray(weighted / np.linalg.norm(weighted, axis=1, keepdims=True))
