"""Join one model for each output into one model, so that each path keeps its own dead time."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from sysident.models.report import MOST_PARAMETERS, Report, Score
from sysident.models.statespace import StateSpace
from sysident.numerics.arrays import Array


def stacked(parts: list[StateSpace]) -> StateSpace:
    """The single-output models, which have the same inputs, as one with a block-diagonal A."""
    first = parts[0]
    A, B, C, D, K = _joined([[getattr(part, name) for name in "ABCDK"] for part in parts])
    return StateSpace(
        A,
        B,
        C,
        D,
        first.dt,
        K=K,
        drift=np.concatenate([part.drift for part in parts]),
        delay=np.vstack([part.delay for part in parts]),
        u0=first.u0,
        y0=np.concatenate([part.y0 for part in parts]),
        noise_covariance=block_diag(*(part.noise_covariance for part in parts)),
        inputs=first.inputs,
        outputs=[part.outputs[0] for part in parts],
        units={name: unit for part in parts for name, unit in part.units.items()},
        time_unit=first.time_unit,
        report=_report(parts),
    )


def _joined(matrices: list[list[Array]]) -> list[Array]:
    A, B, C, D, K = zip(*matrices, strict=True)
    return [block_diag(*A), np.vstack(B), block_diag(*C), np.vstack(D), block_diag(*K)]


def _covariance(parts: list[StateSpace]) -> Array | None:
    """The parts' covariances, moved to where their entries lie in the joined matrices."""
    numbered: list[list[Array]] = []
    count = 0
    for part in parts:
        numbered.append([])
        for matrix in (getattr(part, name) for name in "ABCDK"):
            numbered[-1].append(count + 1.0 + np.arange(matrix.size).reshape(matrix.shape))
            count += matrix.size
    places = np.concatenate([matrix.ravel() for matrix in _joined(numbered)]).astype(int)
    if len(places) > MOST_PARAMETERS:
        return None
    padded = block_diag(0.0, *(part.report.covariance for part in parts))
    return np.asarray(padded[np.ix_(places, places)])


def _report(parts: list[StateSpace]) -> Report:
    reports = [part.report for part in parts]
    scores = [report.held_out for report in reports if report.held_out is not None]
    steps = min((score.steps for score in scores if score.steps), default=None)
    candidates = [
        replace(candidate, name=f"{part.outputs[0]}: {candidate.name}")
        for part in parts
        for candidate in part.report.candidates
    ]
    covariance = _covariance(parts)
    warnings = [message for report in reports for message in report.warnings]
    if covariance is None:
        warnings.append(
            f"the model has no standard errors, because its matrices have over {MOST_PARAMETERS:,} "
            "entries; to get them, identify fewer outputs at a time"
        )
    return reports[0].replace(
        method=" and ".join(dict.fromkeys(report.method for report in reports))
        + ", output by output",
        samples=min(report.samples for report in reports),
        y_range=np.hstack([report.y_range for report in reports]),
        converged=all(report.converged for report in reports),
        covariance=covariance,
        warnings=tuple(dict.fromkeys(warnings)),
        candidates=tuple(candidates),
        held_out=Score(np.concatenate([score.fit for score in scores]), steps, scores[0].method),
        **{
            name: sum(getattr(report, name) for report in reports)
            for name in ("parameter_count", "aic", "bic")
        },
        **{
            name: float(np.prod([getattr(report, name) for report in reports]))
            for name in ("loss", "fpe")
        },
    )
