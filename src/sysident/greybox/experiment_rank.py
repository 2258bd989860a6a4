"""Local identifiability from one experiment, by the numerical rank of its sensitivities."""

import numpy as np

from sysident.data.record import Data, Experiments
from sysident.errors import DataError
from sysident.greybox.equations import Equations
from sysident.greybox.magnitudes import Magnitudes
from sysident.greybox.output_error import OutputError
from sysident.greybox.problem import Problem
from sysident.greybox.trial import Trial
from sysident.greybox.uncertainty import Determinacy
from sysident.numerics.threads import single_threaded

_USABLE_DRAWS, _MOST_DRAWS = 6, 60


@single_threaded
@np.errstate(all="ignore")
def experiment_rank(equations: Equations, data: Experiments | None) -> Determinacy:
    """The highest rank over plausible parameters. Without data, a rich experiment is made up."""
    rng = np.random.default_rng(0)
    if data is None:
        slow = np.repeat(rng.uniform(0.2, 2, (40, len(equations.outputs))), 10, axis=0)
        data = Data(
            slow, np.repeat(rng.uniform(0.2, 2, (80, len(equations.inputs))), 5, axis=0), 0.1
        )
    problem = Problem(data, equations)
    magnitudes, objective, found = Magnitudes(problem), OutputError(problem), []
    for attempt in range(_MOST_DRAWS):
        sizes = magnitudes.draw(rng, levels=True)
        flips = rng.choice(np.array([-1.0, 1.0]), problem.count) if attempt % 2 else 1.0
        states = np.array([problem.observed(one, sizes.states) for one in problem.stretches])
        states += 0.1 * sizes.states * rng.random((len(states), 1))
        trial = Trial(objective, problem.pack(magnitudes.signed(sizes.theta, flips), states))
        if trial.variances.max() < 1e12:
            trial.variances[:] = 1.0  # the measured values only set the scale
            found.append(Determinacy(problem, trial))
            if found[-1].rank == problem.count or len(found) == _USABLE_DRAWS:
                break
    if not found:
        raise DataError("no parameters tried gave a finite simulation; give a guess= or bounds=")
    return max(found, key=lambda one: one.rank)
