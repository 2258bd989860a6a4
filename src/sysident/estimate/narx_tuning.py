"""Cross-validation of a kernel NARX model's widths and regularisation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sysident.estimate.narx_basis import Basis, FreeRun, Runs, one_step_squares
from sysident.estimate.narx_data import POOR, NarxData, Piece
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.narx_map import Map, affine_terms, polynomial_map

_GAMMAS, _REFINED_GAMMAS = 10.0 ** np.arange(-1, 10), 10.0 ** np.arange(-1, 9)
FOLDS, _MOST_MEMBERS, _TUNING_SAMPLES = 8, 8, 4000
_CHEAP_WEIGHTS = 350  # a refinement's cost grows as the square of their number
_TELLING_ROWS, _FINALISTS = 3000, 6  # on so many rows, plain fits already show the best widths
_PATIENCE = 3  # values of γ past the last that helped
_UNSTABLE = 100.0  # a simulation loss; an integrator's drift stays below it
_EXPLAINED = 0.7  # a simulation that leaves more of the variance is no guide to the dynamics


class Candidate(NamedTuple):
    """``scores`` are the mean square errors on the folds. ``freedom`` counts effective weights."""

    basis: Basis
    gamma: float
    theta: Array
    scores: Array
    freedom: float


def tuning_sample(data: NarxData) -> tuple[Indices, list[Piece]]:
    """The whole record, or stretches spread over a long one: its rows, and its pieces."""
    return data.sample(max(_TUNING_SAMPLES // data.ny, 1000), FOLDS)


def _freedom(information: Array, penalty: Array) -> float:
    """The trace of the hat matrix, from J'J and the diagonal that is added to it."""
    penalty = np.maximum(penalty, 1e-14 * np.diag(information))
    factor, failed = lapack.dpotrf(information + np.diag(penalty))
    if failed:
        return float(len(penalty))
    inverse = lapack.dtrtri(factor)[0]
    return float(len(penalty) - penalty @ np.einsum("ij,ij->i", inverse, inverse))


def _fold_errors(data: NarxData, f: Map, pieces: list[Piece], fold: int) -> Array:
    """One fold of the simulation errors, from only the pieces that reach into it."""
    edges = np.cumsum([0] + [len(piece) - data.history for piece in pieces])
    size, extra = divmod(int(edges[-1]), FOLDS)
    low, high = (k * size + min(k, extra) for k in (fold, fold + 1))
    first, stop = np.searchsorted(edges, low, "right") - 1, np.searchsorted(edges, high)
    needed = [*pieces[first : stop - 1], pieces[stop - 1][: data.history + high - edges[stop - 1]]]
    return data.simulation_errors(f, needed)[low - edges[first] :]


def _plain(
    basis: Basis, gammas: Sequence[float], rows: Indices, pieces: list[Piece] | None
) -> Iterator[Candidate]:
    """LS-SVMs, each scored by a refit without each fold: by simulation, or one step ahead."""
    data, size = basis.data, basis.size
    grams = [basis.gram(part) for part in np.array_split(rows, FOLDS)]
    whole = np.sum(grams, axis=0)
    for gamma in gammas:
        scores = np.empty(FOLDS)
        for k, gram in enumerate(grams):
            theta = basis.ridge(whole - gram, gamma)
            if pieces is None:
                scores[k] = abs(np.diag(one_step_squares(gram, theta)).mean()) * FOLDS / len(rows)
            else:
                errors = _fold_errors(data, basis.map(theta), pieces, k)
                scores[k] = np.square(errors.clip(-1e3, 1e3)).mean()
        freedom = data.ny * _freedom(whole[:size, :size], basis.penalised / gamma)
        yield Candidate(basis, gamma, basis.ridge(whole, gamma), scores, freedom)


def _refined(
    basis: Basis, gammas: Sequence[float], rows: Indices, pieces: list[Piece]
) -> Iterator[Candidate]:
    """Fits on simulation error, each from the last. One Newton step stands in for each refit."""
    grams = [basis.gram(part) for part in np.array_split(rows, FOLDS)]
    whole = np.sum(grams, axis=0)
    runs = Runs(basis, pieces, pieces, whole)
    last = FreeRun(runs, 1.0, basis.ridge(whole, 1.0))
    least, failures = np.inf, 0
    for gamma in gammas:
        plain = FreeRun(runs, gamma, basis.ridge(whole, gamma))
        run = min(last.with_gamma(gamma), plain, key=lambda start: start.loss).minimised()
        if np.square(run.errors.clip(-1e3, 1e3)).mean() < POOR:
            with np.errstate(over="ignore", invalid="ignore"):
                last, (scores, freedom) = run, _held_out(run, grams)
            if scores.max() < 1e6:
                yield Candidate(basis, gamma, run.theta, scores, freedom)
            if scores.mean() < 0.95 * least:
                least, failures = scores.mean(), -1
        if (failures := failures + 1) == _PATIENCE:
            return


def _held_out(run: FreeRun, grams: list[Array]) -> tuple[Array, float]:
    """Each fold's simulation error had it been left out, and the fit's freedom."""
    jacobian, scores = np.concatenate(list(run.jacobians())), np.empty(FOLDS)
    parts, errors = np.array_split(jacobian, FOLDS), np.array_split(run.errors, FOLDS)
    squares = [part.T @ part for part in parts]
    run.curvature = sum(squares[1:], squares[0])  # the next γ starts here
    run.slope = run.errors @ jacobian
    information = run.curvature.copy()
    run.add_one_step(run.runs.gram, information)
    hessian = information + np.diag(run.penalty + 1e-14 * np.diag(information))
    for k, part in enumerate(parts):
        rest = np.subtract(hessian, squares[k], out=squares[k])
        slope = errors[k] @ part - run.add_one_step(-grams[k], rest)
        _, step, failed = lapack.dposv(rest.T, slope, overwrite_a=True)
        scores[k] = np.inf if failed else np.square(errors[k] + part @ step).mean()
    return scores, _freedom(information, run.penalty)


def _leaders(candidates: list[Candidate]) -> list[Candidate]:
    """The few best. Cross-validation cannot tell them apart, and their mean beats any one."""
    ranked = sorted(candidates, key=lambda candidate: candidate.scores.mean())[:_MOST_MEMBERS]
    return [c for c in ranked if c.scores.mean() <= 2 * ranked[0].scores.mean()]


def _can_simulate(data: NarxData, rows: Indices, pieces: list[Piece]) -> bool:
    """Whether a free run differs from a prediction, and the best linear model's stays bounded."""
    if not data.prepared.nu or (data.taps[:, 0] >= data.ny).all():
        return False
    z = data.regressors(rows)
    z[-1] = data.prepared.offset
    theta = solve_least_squares(z.T, data.prepared.y[:, rows].T)[0].T.copy()
    linear = polynomial_map(data.taps, affine_terms(data.width), theta)
    return data.simulation_loss(linear, pieces) < _UNSTABLE


def _shortlist(
    bases: list[Basis], gammas: Sequence[float], rows: Indices, pieces: list[Piece]
) -> list[Basis]:
    """The bases to refine: all, or for a large model or record those whose plain fits do best."""
    weights = bases[0].data.ny * max(basis.size for basis in bases)
    count = max(int(len(bases) * (_CHEAP_WEIGHTS / weights) ** 2), 2)
    if len(rows) >= _TELLING_ROWS:
        count = min(count, _FINALISTS)
    if count >= len(bases):
        return bases
    return sorted(
        bases, key=lambda b: min(c.scores.mean() for c in _plain(b, gammas[::2], rows, pieces))
    )[:count]


def tuned(bases: list[Basis], gamma: float | None, refine: bool) -> tuple[list[Candidate], str]:
    """The best candidates, and the error that they were fitted on or, failing that, chosen by."""
    data = bases[0].data
    rows, pieces = tuning_sample(data)
    if _can_simulate(data, rows, pieces):
        search, grid = (_refined, _REFINED_GAMMAS) if refine else (_plain, _GAMMAS)
        gammas = grid.tolist() if gamma is None else [gamma]
        searched = _shortlist(bases, gammas, rows, pieces) if refine else bases
        best = _leaders([c for basis in searched for c in search(basis, gammas, rows, pieces)])
        if best and best[0].scores.mean() < _EXPLAINED:
            return best, "refined" if refine else "simulation"
    gammas = _GAMMAS.tolist() if gamma is None else [gamma]
    return _leaders([c for b in bases for c in _plain(b, gammas, rows, None)]), "prediction"
