"""`ModeTracker`: which mode of a switched model is active now."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import LARGEST, ArgumentError
from sysident.models.switched_form import softmax
from sysident.models.switched_model import SwitchedModel
from sysident.numerics.arrays import Array
from sysident.numerics.markov import long_run_shares
from sysident.numerics.mode_filter import Record, new_belief, no_sums, run_filter
from sysident.recursive.resumable import Resumable
from sysident.recursive.samples import sample_array


class ModeTracker(Resumable, kind="recursive.ModeTracker"):
    """Classify each sample as it arrives, from that sample and those before it.

    >>> import sysident as si
    >>> pair = [si.Polynomial(B=[0, gain], noise_covariance=0.01) for gain in (1.0, -1.0)]
    >>> tracker = ModeTracker(SwitchedModel(pair, [[0.9, 0.1], [0.1, 0.9]]))
    >>> [tracker.update(y=y, u=1.0) for y in (0.0, 1.0, 1.0, -1.0)]
    [0, 0, 0, 1]
    """

    _MEMORY = ("_chances", "_means", "_covariances", "_window")

    def __init__(self, model: SwitchedModel) -> None:
        if not isinstance(model, SwitchedModel):
            raise ArgumentError(f"model is a {type(model).__name__}; pass one from si.switched")
        self.model, layout = model, model.layout
        self._belief = new_belief(long_run_shares(model.dynamics.transitions), layout.states)
        self._chances, self._means, self._covariances = self._belief
        # The latest scaled samples, oldest first, and then a row that is 1 once they are seen.
        self._window = np.full((model.ny + model.nu + 1, layout.history + 1), np.nan)
        channels, lags, _ = layout.input_blocks.T
        self._taps = np.append(channels, -1), np.append(layout.history - lags, 0)
        self._scratch = no_sums(), np.empty((len(model.modes), 1)), np.empty((model.ny, 1))

    @property
    def probabilities(self) -> Array:
        """The chance (modes,) of each mode at the latest sample."""
        return self._chances.copy()

    def update(self, y: ArrayLike, u: ArrayLike | None = None) -> int:
        """Take the outputs and the inputs applied from now on; return the most probable mode."""
        model, window = self.model, self._window
        y, u = sample_array("y", y).ravel(), sample_array("u", () if u is None else u).ravel()
        if (len(y), len(u)) != (model.ny, model.nu):
            raise ArgumentError(
                f"the model has {model.ny} outputs and {model.nu} inputs, but the sample has "
                f"{len(y)} and {len(u)}"
            )
        sample = (np.concatenate([y, u]) - model.centre) / model.scale
        window[:, :-1] = window[:, 1:]
        window[:-1, -1], window[-1, -1] = np.where(np.abs(sample) < LARGEST, sample, np.nan), 1.0
        if model.mixture is not None:
            joint = model.layout.joint(window[:-1])[:, -1:]
            self._chances[:] = softmax(model.mixture.scores(joint))[0][:, 0]
        else:
            known = window[self._taps]
            known[-1] += 0.0 * known.sum()  # NaN if any regressor is
            record = Record(window[: model.ny, -1:].copy(), known[:, None], np.zeros(1, bool))
            run_filter(model.dynamics, record, 0, 1, False, self._belief, *self._scratch)
        return int(self._chances.argmax())

    def _settings(self) -> dict[str, Any]:
        return {"model": self.model}
