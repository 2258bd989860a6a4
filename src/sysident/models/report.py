"""`Report`: how a model was fitted, and how far to trust it."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from sysident.data.preparation import Prepared
from sysident.errors import LimitError
from sysident.numerics.arrays import Array, frozen
from sysident.numerics.optimiser import VARIANCE_FLOOR
from sysident.saveable import Saveable

RANGE_MARGIN = 0.2  # of the fitted span; a signal that goes further is an extrapolation
MOST_PARAMETERS = 16_000  # their covariance takes 2 GiB


def check_parameters(count: int) -> None:
    """Refuse a fit, before it starts, whose covariance would be too large to keep."""
    if count > MOST_PARAMETERS:
        raise LimitError(
            f"the model would have {count:,} parameters, past the limit of {MOST_PARAMETERS:,}; "
            "lower the orders, or fit fewer outputs at a time"
        )


@dataclass(frozen=True)
class Candidate:
    """One line of `identify`'s ranking: a model that was tried, and its score."""

    name: str
    order: int
    parameter_count: int
    fit: float
    bic: float
    chosen: bool = False


@dataclass(frozen=True)
class Score:
    """A fit in % for each output, with its horizon (None: simulation) and how it was measured."""

    fit: Array
    steps: int | None
    method: str


@dataclass(frozen=True, eq=False)
class Report(Saveable, kind="Report"):
    """What the estimator measured.

    ``loss`` is V = det(Σ e e'/N) over N ``samples``. With d = ``parameter_count``, in which
    offsets and estimated initial states count, FPE = V (1 + d/N)/(1 - d/N),
    AIC = N ln V + 2d + N ny (ln 2π + 1), and BIC has d ln N in place of 2d. Criteria compare only
    between fits on the same samples.

    ``covariance`` is that of the model's ``parameter_vector``. ``u_range`` and ``y_range`` are
    (2, channels): the least and greatest values fitted. ``details`` holds what is particular to
    the method, such as singular values or hyperparameters.
    """

    method: str
    samples: int
    parameter_count: float
    loss: float
    aic: float
    bic: float
    fpe: float
    dt: float
    u_range: Array
    y_range: Array
    converged: bool = True
    covariance: Array | None = field(default=None, repr=False)
    warnings: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    held_out: Score | None = None
    details: dict[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.covariance is not None:
            object.__setattr__(self, "covariance", frozen(self.covariance))

    @property
    def standard_errors(self) -> Array | None:
        """The square roots of the covariance's diagonal."""
        return None if self.covariance is None else np.sqrt(np.abs(np.diag(self.covariance)))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {
            "candidates": [dict(vars(candidate)) for candidate in self.candidates],
            "held_out": self.held_out and dict(vars(self.held_out)),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        rebuilt: dict[str, Any] = {
            "warnings": tuple(fields["warnings"]),
            "candidates": tuple(Candidate(**entry) for entry in fields["candidates"]),
            "held_out": fields["held_out"] and Score(**fields["held_out"]),
        }
        return cls(**(fields | rebuilt))


def criteria(log_loss: float, samples: int, count: float, outputs: int) -> dict[str, Any]:
    """Loss, AIC, BIC and FPE from ln V, which stays finite where V itself would overflow."""
    deviance = samples * (log_loss + outputs * (np.log(2 * np.pi) + 1))
    loss, share = float(np.exp(min(log_loss, 700.0))), count / samples
    return {
        "loss": loss,
        "aic": float(deviance + 2 * count),
        "bic": float(deviance + count * np.log(samples)),
        "fpe": loss * (1 + share) / (1 - share) if share < 1 else float("inf"),
    }


def log_determinant(covariance: Array) -> float:
    """ln det of the covariance of scaled errors, floored so that an exact fit stays finite."""
    if len(covariance) == 1 and math.isfinite(variance := covariance.item()):
        return math.log(max(variance, 0.0) + VARIANCE_FLOOR)
    if not np.isfinite(covariance).all():
        return math.inf
    variances = np.maximum(np.diag(covariance), 0.0) + VARIANCE_FLOOR
    correlation = covariance / np.sqrt(np.outer(variances, variances))
    np.fill_diagonal(correlation, 1.0)
    return float(np.log(variances * np.maximum(np.linalg.eigvalsh(correlation), 1e-10)).sum())


def make_report(
    prepared: Prepared,
    method: str,
    errors: Array,
    samples: int,
    parameter_count: float,
    *,
    converged: bool = True,
    warnings: Sequence[str] = (),
    **fields: Any,
) -> Report:
    """The report of a fit whose scaled errors have the covariance ``errors`` (ny, ny).

    Its warnings are those given, those collected in ``prepared``, and one for no convergence.
    They are not issued here: see `models.base.announced`.
    """
    messages = [*prepared.warnings, *warnings]
    if not converged:
        messages.append(
            "the search stopped before it converged, so a better fit may exist; "
            "lower orders usually cure this"
        )
    log_loss = log_determinant(errors) + 2 * float(np.log(prepared.scale[: prepared.ny]).sum())
    return Report(
        method=method,
        samples=int(samples),
        parameter_count=parameter_count,
        dt=prepared.dt,
        u_range=prepared.ranges[:, prepared.ny :],
        y_range=prepared.ranges[:, : prepared.ny],
        converged=bool(converged),
        warnings=tuple(dict.fromkeys(messages)),
        **criteria(log_loss, samples, parameter_count, prepared.ny),
        **fields,
    )
