"""The local polynomial method: a regression over the DFT lines around each frequency.

Near a frequency, Y(k) = G(k) U(k) + T(k) + V(k), where the response G and the leakage T of the
record's ends are both smooth. Fitting a polynomial to each removes the leakage without a window.
(Schoukens, Vandersteen, Barbé and Pintelon, 2009.) Frequencies here are in cycles per sample.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sysident.numerics.arrays import Array, Complex, Mask

TERMS = 3  # a quadratic
_RIDGE = 1e-12
_SHARPER = 4.0  # a fall in the noise that chance gives about once in a thousand bands
_WEAKEST = 1 / 16
_SILENCE = 1e-22  # of a signal's power: what rounding leaves on lines that are not excited
_CHUNK_ENTRIES = 2**19


class Lines(NamedTuple):
    """Lines 1 to N/2 of one stretch's DFT over √N, as (lines, channels).

    The channels are the outputs, the inputs, and then any references.
    """

    values: Complex
    samples: int


class LocalFit(NamedTuple):
    """At n frequencies: G and its variance (n, ny, nu), which is infinite where G is not fixed.

    ``noise`` and ``power`` (n, ny) are the spectra of V and of Y less its leakage.
    """

    response: Complex
    variance: Array
    noise: Array
    power: Array


class _Regression(NamedTuple):
    """Targets on drivers, at the centres: ``spread`` is the gains' covariance for unit noise."""

    gains: Complex
    spread: Complex
    noise: Complex
    fixed: Mask


def spare_lines(stretches: Sequence[Lines], width: float, drivers: int) -> int:
    """The degrees of freedom that a band of this width leaves for the noise."""
    return sum(max(_count(lines, width) - TERMS, 0) for lines in stretches) - TERMS * drivers


def local_fit(
    stretches: Sequence[Lines], centres: Array, width: float, ny: int, nu: int
) -> LocalFit:
    """The fit in a band of one width about each centre. All stretches share G, but not T.

    With references, outputs and inputs are both fitted on those, and G is the ratio.
    """
    used = [lines for lines in stretches if _count(lines, width) > TERMS]
    channels = used[0].values.shape[1]
    targets = ny if channels == ny + nu else ny + nu
    spare, parts = spare_lines(used, width, channels - targets), []
    for gram in _grams(used, centres, width, targets):
        regression = _regression(gram, targets, spare)
        response, spread, noise = _direct(regression) if targets == ny else _ratio(regression, ny)
        power = _diagonal(gram)[:, :ny] / (spare + gram.shape[1] - targets)
        noise = np.maximum(noise, 1e-14 * power)  # below which the sums above are rounding error
        variance = (noise[:, :, None] + _SILENCE) * spread[:, None, :]
        parts.append((response.swapaxes(1, 2), variance, noise, power))
    return LocalFit(*map(np.concatenate, zip(*parts, strict=True)))


def sharpened(fit: LocalFit, stretches: Sequence[Lines], centres: Array, width: float) -> LocalFit:
    """An open-loop fit, with ratios of polynomials wherever they leave far less unexplained.

    That is at a peak narrower than the band. The denominator's terms are Y x and Y x².
    """
    used = [lines for lines in stretches if _count(lines, width) > TERMS]
    _, ny, nu = fit.response.shape
    response, variance, noise = fit.response.copy(), fit.variance.copy(), fit.noise.copy()
    places = np.arange(TERMS * (ny + nu)).reshape(TERMS, -1)
    spare, first = spare_lines(used, width, nu) - (TERMS - 1), 0
    for gram in _grams(used, centres, width, 0):
        for output in range(ny):
            kept, terms = np.append(output, places[:, ny:]), places[1:, output]
            cross, own = gram[:, terms][:, :, kept], gram[:, terms][:, :, terms]
            rest = gram[:, kept][:, :, kept] - _adjoint(cross) @ np.linalg.pinv(own) @ cross
            gains, spread, left = _direct(_regression(rest, 1, spare))
            left = np.maximum(left[:, 0], 1e-14 * fit.power[first : first + len(gram), output])
            better = _SHARPER * left < noise[first : first + len(gram), output]
            known = np.isfinite(spread + variance[first : first + len(gram), output])
            rows = np.flatnonzero(better & known.all(axis=1))
            response[first + rows, output] = gains[rows, :, 0]
            variance[first + rows, output] = left[rows, None] * spread[rows]
            noise[first + rows, output] = left[rows]
        first += len(gram)
    return LocalFit(response, variance, noise, fit.power)


def _grams(used: Sequence[Lines], centres: Array, width: float, targets: int) -> Iterator[Complex]:
    """`_gram` summed over the stretches, for a few centres at a time."""
    columns = TERMS * used[0].values.shape[1]
    longest = max(columns, *(_count(lines, width) for lines in used))
    chunks = min(len(centres), 1 + len(centres) * columns * longest // _CHUNK_ENTRIES)
    for some in np.array_split(centres, chunks):
        yield np.asarray(sum(_gram(lines, some, width, targets) for lines in used))


def _count(lines: Lines, width: float) -> int:
    return min(int(width * lines.samples + 1e-6), len(lines.values))


def _gram(lines: Lines, centres: Array, width: float, targets: int) -> Complex:
    """The products of the targets and of each other channel times 1, x and x², less the leakage."""
    count = _count(lines, width)
    first = np.round(centres * lines.samples - (count + 1) / 2 + 1e-3).astype(np.int64)
    places = np.clip(first, 0, len(lines.values) - count)[:, None] + np.arange(count)
    offsets = ((places + 1) / lines.samples - centres[:, None]) * (2 / width)
    band = lines.values[places]
    columns = np.empty(
        (*places.shape, targets + TERMS * (band.shape[2] - targets)), dtype=np.complex128
    )
    columns[:, :, : band.shape[2]] = band
    others = band.shape[2] - targets
    for start in range(band.shape[2], columns.shape[2], max(others, 1)):
        columns[:, :, start : start + others] = (
            columns[:, :, start - others : start] * offsets[:, :, None]
        )
    leakage = np.linalg.qr(np.vander(np.linspace(-1, 1, count), TERMS))[0]
    columns -= leakage @ (leakage.T @ columns)
    return np.asarray(_adjoint(columns) @ columns)


def _regression(gram: Complex, targets: int, spare: int) -> _Regression:
    normal, moment = gram[:, targets:, targets:], gram[:, targets:, :targets]
    drivers = normal.shape[1] // TERMS
    power = _diagonal(normal).reshape(len(gram), TERMS, drivers).max(axis=1)
    ridge = _RIDGE * power + _SILENCE
    inverse = np.linalg.inv(normal + np.tile(ridge, TERMS)[:, :, None] * np.eye(TERMS * drivers))
    theta = inverse @ moment
    left = gram[:, :targets, :targets] - _adjoint(moment) @ theta
    left -= _adjoint(theta) @ (moment - normal @ theta)
    spread = inverse[:, :drivers, :drivers]
    # Where the ridge alone holds a coefficient, the data do not.
    held = _diagonal(spread) * ridge
    return _Regression(theta[:, :drivers], spread, left / spare, (held > 0) & (held < 1e-5))


def _direct(fit: _Regression) -> tuple[Complex, Array, Array]:
    """G', its variance for unit noise, and the noise."""
    return fit.gains, np.where(fit.fixed, _diagonal(fit.spread), np.inf), _diagonal(fit.noise)


def _ratio(fit: _Regression, ny: int) -> tuple[Complex, Array, Array]:
    """Like `_direct`, from the responses of the outputs and of the inputs to the references."""
    to_y, to_u = fit.gains[:, :, :ny], fit.gains[:, :, ny:]
    weighted = _adjoint(np.linalg.solve(fit.spread, to_u))
    information = weighted @ to_u
    ridge = _RIDGE * _diagonal(information) + _SILENCE
    inverse = np.linalg.inv(information + ridge[:, :, None] * np.eye(to_u.shape[2]))
    gains, spread = inverse @ weighted @ to_y, _diagonal(inverse)
    mixing = np.concatenate([np.broadcast_to(np.eye(ny), (len(gains), ny, ny)), -gains], axis=1)
    # A reference that is weak beside the rest of the input brings back the bias of feedback.
    strong = (_diagonal(fit.noise)[:, ny:] * spread < _WEAKEST) & (spread * ridge < 1e-5)
    strong &= spread > 0
    strong &= fit.fixed.sum(axis=1, keepdims=True) >= to_u.shape[2]
    return gains, np.where(strong, spread, np.inf), _diagonal(_adjoint(mixing) @ fit.noise @ mixing)


def _adjoint(matrices: NDArray[Any]) -> Complex:
    return np.asarray(matrices.conj().swapaxes(1, 2))


def _diagonal(matrices: NDArray[Any]) -> Array:
    return np.diagonal(matrices, axis1=1, axis2=2).real
