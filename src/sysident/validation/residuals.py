"""Is anything left in a model's errors? Tests of whiteness, and of independence from the inputs."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import toeplitz

from sysident.data.record import Data
from sysident.errors import DataError, check_count
from sysident.models.base import Model, check_model
from sysident.numerics.arrays import Array, Mask
from sysident.numerics.linalg import inverse_information

_LEVEL, _QUANTILE = 0.01, 2.5758  # the normal distribution's, two-sided


@dataclass(frozen=True, eq=False)
class ResidualTests:
    """The one-step errors ``residuals`` (N, ny), their correlations, and two verdicts.

    ``autocorrelation`` is (lags + 1, ny). ``cross_correlation`` is (2 lags + 1, ny, nu),
    of e(t) with u(t - k) for k from -lags to lags; negative k show feedback, not a fault. By
    chance, 99% of them lie within ``autocorrelation_bound`` (ny,) and ``cross_correlation_bound``
    (ny, nu). ``whiteness`` (ny,) and ``independence`` (ny, nu) are p-values over the positive lags.
    """

    lags: int
    whiteness: Array
    independence: Array
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    residuals: Array = field(repr=False)
    autocorrelation: Array = field(repr=False)
    cross_correlation: Array = field(repr=False)
    autocorrelation_bound: Array = field(repr=False)
    cross_correlation_bound: Array = field(repr=False)

    @property
    def white(self) -> Mask:
        """For each output, whether its errors pass as white at the 1% level."""
        return self.whiteness >= _LEVEL

    @property
    def independent(self) -> Mask:
        """For each output and input, whether the errors pass as independent of its past."""
        return self.independence >= _LEVEL

    def __str__(self) -> str:
        lines = []
        for name, white, independent in zip(
            self.outputs, self.white, self.independent, strict=True
        ):
            tied = [
                repr(source) for source, ok in zip(self.inputs, independent, strict=True) if not ok
            ]
            line = f"{name}: the errors are " + (
                "white" if white else "not white (the noise model is incomplete)"
            )
            if tied:
                line += (
                    f", and still follow {', '.join(tied)} (the model misses some of that response)"
                )
            elif self.inputs:
                line += ", and independent of the inputs"
            lines.append(line)
        return "\n".join(lines)


def residual_tests(model: Model, data: Data, *, lags: int = 25) -> ResidualTests:
    """Test a model's one-step errors on a record, best one that it was not fitted on.

    Whiteness is Ljung and Box's test. The test of independence allows for the colour of both the
    errors and the input. ``lags`` is cut to a fifth of the record. Missing samples are skipped.

    >>> import sysident as si
    >>> u, e = np.random.default_rng(0).normal(size=(2, 500))
    >>> model = si.Polynomial(A=[1], B=[0, 1], F=[1, -0.8])
    >>> print(residual_tests(model, si.Data(y=model.simulate(u)[:, 0] + e, u=u)))
    y: the errors are white, and independent of the inputs
    """
    from scipy.special import chdtrc

    check_model(model, "residual_tests(model, data)")
    predictions = model.predict(data)
    residuals = data.y - predictions
    counts = np.isfinite(residuals).sum(axis=0)
    if np.isinf(residuals).any() or counts.min() < 10:
        raise DataError("the tests need at least 10 finite prediction errors of each output")
    lags = min(check_count("lags", lags, 1, 2000), int(counts.min()) // 5)
    reach = min(len(data) - 1, max(2 * lags, min(int(4 * np.sqrt(len(data))), 500)))
    # What is left after an exact fit is rounding error, whose pattern means nothing.
    errors = [
        _unit(e, 1e-9 * np.nanstd(y) + 1e-13 * np.nanmax(np.abs(y)))
        for e, y in zip(residuals.T, data.y.T, strict=True)
    ]
    inputs = [_unit(u, 0.0) for u in data.u.T]
    own = np.array([_correlation(e, e, reach) for e in errors])
    cross = np.zeros((2 * lags + 1, data.ny, data.nu))
    bounds, independence = np.zeros((data.ny, data.nu)), np.ones((data.ny, data.nu))
    taper = np.bartlett(2 * reach + 3)[1:-1]
    for j, u in enumerate(inputs):
        colour = _correlation(u, u, reach) * taper
        for i, e in enumerate(errors):
            cross[:, i, j] = _correlation(e, u, lags)
            # Bartlett's formula for the covariance of sample cross-correlations
            spread = np.convolve(own[i] * taper, colour)[2 * reach :][:lags] / len(data)
            inverse, rank = inverse_information(toeplitz(spread), 1e-6)
            tested = cross[lags + 1 :, i, j]
            bounds[i, j] = _QUANTILE * np.sqrt(max(spread[0], 0.0))
            independence[i, j] = chdtrc(rank, tested @ inverse @ tested) if rank else 1.0
    auto = own[:, reach : reach + lags + 1].T
    size = len(data)
    statistic = (
        size * (size + 2) * (auto[1:] ** 2 / (size - np.arange(1, lags + 1))[:, None]).sum(axis=0)
    )
    return ResidualTests(
        lags,
        chdtrc(lags, statistic),
        independence,
        model.inputs,
        model.outputs,
        residuals,
        auto,
        cross,
        np.full(data.ny, _QUANTILE / np.sqrt(size)),
        bounds,
    )


def _unit(signal: Array, negligible: float) -> Array:
    """Centred, with zero for a missing sample, and of length 1 unless it is negligible."""
    centred = np.nan_to_num(signal - np.nanmean(signal))
    length = float(np.linalg.norm(centred))
    return np.asarray(centred / (length if length > negligible * np.sqrt(len(signal)) else np.inf))


def _correlation(late: Array, early: Array, reach: int) -> Array:
    """Σ late(t) early(t - k) for k from -reach to reach."""
    return np.correlate(np.pad(late, reach), early, mode="valid")
