"""Can the inputs tell us about the plant? Checks for excitation and for feedback."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from sysident.data.preparation import Prepared, row_count
from sysident.errors import check_flag
from sysident.numerics.arrays import Array
from sysident.numerics.gram import lagged_gram

_INPUT_LAGS, _OUTPUT_LAGS, _TESTED_LAGS = 20, 8, 2
_MOST_INPUT_LAGS = 150
_WINDOWS, _WINDOW = 10, 1000


@dataclass(frozen=True)
class Screening:
    """``rank`` of the inputs' first ``columns`` lags, and the inputs that react to the outputs.

    ``locked`` means that an output and the inputs at the same sample fix each other exactly: the
    mark of feedback with no excitation of its own, or else of noise-free feedthrough.
    ``direct`` means that, with no sign of feedback, an output answers within the same sample.
    """

    rank: int
    columns: int
    feedback: tuple[str, ...]
    locked: bool
    direct: bool = False

    def feedthrough(self, given: bool | None) -> bool:
        """Whether to fit D: as the user says, or else as the data suggest."""
        return self.direct if given is None else check_flag("feedthrough", given)

    def warnings(self, parameters: int, *, feedthrough: bool) -> list[str]:
        """What a user who fits a model with so many ``parameters`` should know."""
        messages = []
        if self.rank < self.columns:
            messages.append(
                f"weak excitation: the model has {parameters} parameters, but the lagged inputs "
                f"have rank {self.rank} of {self.columns}, so the data cannot fix them all; use a "
                "richer input, and move the inputs independently"
            )
        return messages + self.feedback_warnings(feedthrough=feedthrough)

    def feedback_warnings(self, *, feedthrough: bool) -> list[str]:
        """The part of `warnings` that concerns closed-loop data."""
        messages = []
        if self.locked and not feedthrough:
            messages.append(
                "the plant is not identifiable from these data: the input is an exact function of "
                "the output, as under feedback with no excitation. Move the set point, or, if the "
                "plant reacts within the same sample, allow feedthrough (nk=0)"
            )
        elif self.feedback:
            messages.append(
                f"feedback: {', '.join(map(repr, self.feedback))} reacts to the outputs, so the "
                "data are closed-loop. Only a model with a sound noise part is unbiased (ARX, "
                "ARMAX, BJ, state space with prediction focus); validate it by prediction"
            )
        return messages


def screen(prepared: Prepared, lags: int) -> Screening:
    """Check that ``lags`` lags of every input are independent, and test for feedback.

    Under feedback the outputs' newest samples help to predict an input, even given its own past
    and the outputs' older samples. In open loop they add only noise that the input never sees.
    """
    room = max(1, prepared.samples // (len(prepared.bounds) * 8 * max(prepared.nu, 1)))
    if (
        prepared.samples > 4 * _WINDOWS * _WINDOW
        and len(prepared.bounds) == 1
        and not prepared.steady
    ):
        # Windows spread over a long record are enough to clear it.
        starts = np.linspace(
            prepared.bounds[0, 0], prepared.bounds[0, 1] - _WINDOW, _WINDOWS
        ).astype(np.int64)
        found = _screen(
            replace(prepared, bounds=np.column_stack([starts, starts + _WINDOW])),
            lags,
            min(_INPUT_LAGS, room),
        )
        if found.columns and found == Screening(found.columns, found.columns, (), False):
            return found
    found = _screen(prepared, lags, min(_INPUT_LAGS, room))
    if found.feedback and room > _INPUT_LAGS:
        # Through a dead time, an output also tells of older inputs, which may predict the next.
        deeper = _screen(prepared, 1, min(_MOST_INPUT_LAGS, room))
        found = replace(found, feedback=deeper.feedback) if deeper.columns else found
    return found


def _screen(prepared: Prepared, lags: int, depth: int) -> Screening:
    ny, nu = prepared.ny, prepared.nu
    memory = min(_OUTPUT_LAGS, depth)
    blocks = np.array(
        [(i, 0, memory + 1) for i in range(ny)] + [(ny + j, 0, depth + 1) for j in range(nu)]
    )
    runs = prepared.complete_runs(blocks)
    rows, size = row_count(runs), int(blocks[:, 2].sum())
    if nu == 0 or rows <= 2 * size:
        return Screening(0, 0, (), False)
    gram = lagged_gram(prepared.signals, blocks, runs, ones=True) / rows
    gram = gram[:-1, :-1] - gram[:-1, -1:] * (gram[-1, :-1] * (not prepared.steady))
    y = np.arange(ny * (memory + 1)).reshape(ny, -1)
    u = np.arange(y.size, size).reshape(nu, -1)
    tested = u[:, : min(lags, depth + 1)].ravel()
    rank = int(lapack.dpstrf(gram[tested[:, None], tested], tol=1e-11)[2]) if len(tested) else 0
    known = np.concatenate([u[:, 1:].ravel(), y[:, _TESTED_LAGS + 1 :].ravel()])
    order = np.concatenate([known, y[:, 1 : _TESTED_LAGS + 1].ravel(), u[:, 0], y[:, 0]])
    factor, failed = lapack.dpotrf(gram.take(order, 0).take(order, 1) + 1e-11 * np.eye(size))
    if failed:
        return Screening(rank, len(tested), (), False)
    return Screening(
        rank,
        len(tested),
        *_feedback(factor[len(known) :, len(known) :] ** 2, prepared, rows - size),
    )


def _feedback(
    squares: Array, prepared: Prepared, freedom: int
) -> tuple[tuple[str, ...], bool, bool]:
    """``squares`` is the squared factor of [newest outputs, u(t), y(t)], given the older past."""
    ny, nu = prepared.ny, prepared.nu
    news = len(squares) - nu - ny
    sums = squares[:news].sum(axis=0), squares[news:-ny].sum(axis=0), squares[-ny:].sum(axis=0)
    by_outputs, by_inputs, left = (one[news:].tolist() for one in sums)
    reacting, locked, answers = [], False, False
    for j, name in enumerate(prepared.experiments[0].inputs):
        total = by_outputs[j] + by_inputs[j]
        if total > 1e-7 and by_outputs[j] / total > max(0.02, (30 + 2 * news) / freedom):
            reacting.append(name)
    for gained, after in zip(by_inputs[nu:], left[nu:], strict=True):
        before = gained + after
        locked |= before > 1e-4 and after < 1e-6 * before
        answers |= before > 1e-9 and gained / before > max(0.3, 30 * nu / freedom)
    return tuple(reacting), locked, answers and not reacting and not locked
