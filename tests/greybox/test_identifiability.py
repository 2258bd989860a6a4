"""Verdicts against known answers, and the algebra behind them."""

import numpy as np
import pytest
from flint import fmpz_mpoly_ctx, fmpz_mpoly_vec, nmod_mpoly_ctx

import sysident as si
from benchmarks.greybox_plants import michaelis_menten, random_entries
from benchmarks.greybox_verdicts import VERDICTS
from sysident.greybox import Equations, identifiability, input_output
from sysident.greybox.budget import Budget
from sysident.greybox.groebner import groebner_basis
from sysident.greybox.residues import PRIME


@pytest.mark.parametrize("name", VERDICTS)
def test_known_verdicts(name):
    equations, data, expected = VERDICTS[name]
    assert dict(identifiability(equations, data)) == expected


@pytest.mark.parametrize(
    ("rate", "combination"),
    [
        ("-(D/R**2)*x + u", "D/R**2"),
        ("(u - x)/(R*C)", "R*C"),
        ("u - (a + 2*b)*x", "a + 2*b"),
        ("u - (a*b + c)*x", "a*b + c"),
        ("u - a*sqrt(2*g*x)", "a**2*g"),
    ],
)
def test_combinations_are_named(rate, combination):
    found = identifiability(Equations({"x": rate}, ["x"], ["u"]))
    assert found.combinations == (combination,)
    assert f"only {combination} is identifiable" in str(found)


def test_one_level_leaves_one_combination():
    assert "only 1 combination" in identifiability(*VERDICTS["Arrhenius, one level"][:2]).message


def test_past_the_time_limit_the_answer_is_at_least_local(tmp_path):
    found = identifiability(VERDICTS["SEIR"][0], time_limit=0)
    assert set(found.values()) == {"at least local"}
    si.save(found, tmp_path / "found.json")
    assert str(si.load(tmp_path / "found.json")) == str(found)


@pytest.mark.parametrize("seed", range(6))
def test_rank_agrees_with_the_frequency_response(seed):
    case = random_entries(seed, 6, n=3)
    model = si.greybox.PhysicalModel(case.equations, case.truth)

    def response(theta):
        values = (
            model.with_parameter_vector(theta)
            .to_state_space()
            .frequency_response(np.geomspace(0.1, 5, 8))
        )
        return values.ravel().view(float)

    theta = model.parameter_vector
    slopes = np.array(
        [response(theta + step) - response(theta - step) for step in 1e-5 * np.eye(6)]
    )
    vectors, values, _ = np.linalg.svd(slopes)
    lost = np.abs(vectors[:, values < 1e-8 * values[0]]).sum(axis=1) > 1e-5
    found = identifiability(case.equations, time_limit=0)
    assert [verdict == "unidentifiable" for verdict in found.values()] == lost.tolist()


def test_groebner_basis_has_flints_leading_terms():
    def katsura(x, y, z):
        return [x + 2 * y + 2 * z - 1, x * x + 2 * y * y + 2 * z * z - x, 2 * x * y + 2 * y * z - y]

    whole = fmpz_mpoly_ctx.get(("v", 3), "degrevlex")
    expected = fmpz_mpoly_vec(katsura(*whole.gens()), whole).buchberger_naive().autoreduction()
    ours = groebner_basis(
        katsura(*nmod_mpoly_ctx.get(("v", 3), PRIME, "degrevlex").gens()), Budget()
    )
    assert {one.monomial(0) for one in ours} == {one.monomial(0) for one in expected}


def test_michaelis_menten_gives_ljungs_regression():
    case = michaelis_menten(0, noise=0.0)
    (found,) = input_output(case.equations)
    assert found.target == "y*y' + y**2 - y*u"
    assert found.regressors == {"a": "y", "b": "u - y' - y"}
    assert si.greybox.regression(case.data, case.equations) == pytest.approx(case.truth, rel=0.01)


def test_equations_with_no_regression_say_so():
    with pytest.raises(si.ModelError, match="no regression"):
        input_output(VERDICTS["Arrhenius"][0])
