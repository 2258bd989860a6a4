"""The parser, the checks on a description, and the generated code."""

import pickle
import random

import numpy as np
import pytest

import sysident as si
from sysident.greybox import Equations
from sysident.greybox.native import Routine


def one_state(text, **settings):
    return Equations({"x": text}, ["x"], ["u"], **settings)


def test_generated_code_and_slopes_agree_with_numpy():
    text = (
        "exp(-a)*log(b) + sqrt(a*b) - abs(a - 3*b) + sign(a)*tanh(a/b) + min(a, b, 2)*max(a, 1)"
        " + a**b + b^-2 + sin(pi*a)*cos(b)"
    )

    def twin(a, b):
        return (
            np.exp(-a) * np.log(b)
            + np.sqrt(a * b)
            - abs(a - 3 * b)
            + np.sign(a) * np.tanh(a / b)
            + min(a, b, 2) * max(a, 1)
            + a**b
            + b**-2
            + np.sin(np.pi * a) * np.cos(b)
        )

    system = one_state(text).system
    routine = Routine(system.rates, by_theta=system.slopes(system.rates, system.theta))
    for a, b in np.random.default_rng(0).uniform(0.2, 4, (20, 2)):
        slopes = [twin(a + 1e-6, b) - twin(a - 1e-6, b), twin(a, b + 1e-6) - twin(a, b - 1e-6)]
        expected = [twin(a, b), *np.divide(slopes, 2e-6)]
        np.testing.assert_allclose(routine(np.array([0, 0, a, b]))[:, 0], expected, 1e-6, 1e-7)


def test_names_that_other_tools_reserve_are_parameters():
    equations = one_state("beta*gamma*E*I*S*N*lambda*τ*u - x")
    assert equations.parameters == ("beta", "gamma", "E", "I", "S", "N", "lambda", "τ")


@pytest.mark.parametrize(
    ("text", "linear", "affine", "rational"),
    [
        ("a*x + b*u + c", True, True, True),
        ("(u - x)/tau", True, False, True),
        ("a*x*u", False, True, True),
        ("u - sign(x)*a", False, True, False),
    ],
)
def test_structure_is_found(text, linear, affine, rational):
    found = one_state(text)
    assert (found.is_linear, found.is_affine, found.is_rational) == (linear, affine, rational)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')", "x.real", "x[0]", "open(x)", "lambda: 1", "x if u else 1", "x < 1",
        "x % 2", "2x", "x²", "x # more", "(x", "", "1j", "True", "exp", "exp(x, u)", "max(x)",
        "max(*x, u)", "1/0", "x/(u - u)", "9**9**9", "x**1000", "log(-1)", "sqrt(-1)", "1e999",
        "9" * 400, "x, u", "x\0",
    ],
)  # fmt: skip
def test_anything_off_the_whitelist_is_refused_by_place(text):
    with pytest.raises(si.ArgumentError, match=r"states\['x'\]"):
        one_state(text)


@pytest.mark.parametrize("text", ["-" * 9000 + "x", "x+" * 4000 + "x", "x" + " " * 10_000])
def test_size_and_nesting_are_limited(text):
    with pytest.raises(si.LimitError):
        one_state(text)


def test_terms_that_double_at_each_level_stay_small():
    terms = {f"t{k}": f"t{k + 1}*t{k + 1} + t{k + 1}" for k in range(400)} | {"t400": "a*x"}
    assert one_state("t0", terms=terms).parameters == ("a",)


def test_random_text_is_accepted_or_refused_cleanly():
    rng, accepted = random.Random(0), 0
    tokens = [*"xua0129+-*/^(),. e_='[", "**", "exp(", "max(", "sqrt(", "1e308", "not ", "\n", "é"]
    for _ in range(3000):
        try:
            one_state("".join(rng.choices(tokens, k=rng.randint(1, 7))))
            accepted += 1
        except si.SysidentError:
            pass
    assert 100 < accepted < 2000


def test_typos_are_pointed_at():
    with pytest.raises(si.ArgumentError, match="did you mean 'sqrt'"):
        one_state("sqr(x)")
    with pytest.raises(si.ArgumentError, match=r"'heatr'.*did you mean 'heater'"):
        Equations({"x": "heatr - k*x"}, ["x"], ["heater"])
    with pytest.warns(si.IdentificationWarning, match=r"states\['angle'\].*'sped'.*'speed'"):
        Equations({"angle": "sped", "speed": "u - speed/tau"}, ["angle"], ["u"])
    with pytest.raises(si.ArgumentError, match="did you mean 'tau'"):
        one_state("(u - x)/tau", bounds={"tua": (0, 1)})
    with pytest.raises(si.ArgumentError, match="'b', which is not declared"):
        one_state("a*u - b*x", parameters=["a"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": {"p": "q", "q": "p"}}, "circular"),
        ({"constants": {"x": 1}}, "declared twice"),
        ({"constants": {"a": float("nan")}}, "finite"),
        ({"initial": {"z": 0}}, "not a state"),
        ({"initial": {"x": "u"}}, "only numbers and parameters"),
        ({"initial": "steady"}, "'zero'"),
        ({"bounds": {"a": (2, 1)}}, "lower < upper"),
        ({"bounds": {"a": (0, 1)}, "guess": {"a": 3}}, "outside"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(si.ArgumentError, match=message):
        one_state("u - a*x", **settings)


def test_a_higher_index_names_the_constraint():
    with pytest.raises(si.ArgumentError, match=r"index above 1.*constraints\['T'\]"):
        Equations(
            {"x": "vx", "y": "vy", "vx": "-T*x", "vy": "-T*y - g"},
            ["x"],
            constraints={"T": "x**2 + y**2 = L**2"},
        )


def test_linear_constraints_leave_a_linear_system():
    equations = one_state("i/C", constraints={"v": "i = (u - v)/R1", "i": "v - x - R2*i"})
    model = si.greybox.PhysicalModel(equations, {"C": 2, "R1": 3, "R2": 4}).to_state_space()
    np.testing.assert_allclose([model.A[0, 0], model.B[0, 0]], [-1 / 14, 1 / 14])


def test_matrices():
    equations = Equations.from_matrices([[0, 1], [0, "-x1"]], [0, "u"], [1, 0], [["d"]])
    model = si.greybox.PhysicalModel(equations, {"x1": 2, "u": 3, "d": 4}).to_state_space()
    assert model.parameter_vector.tolist() == [0, 1, 0, -2, 0, 3, 1, 0, 4, 0, 0]
    for A in ([[0, 1]], [[0, 1], [0]], [[0, "a) + (b"], [0, 1]], [[0, None], [0, 1]]):
        with pytest.raises(si.ArgumentError):
            Equations.from_matrices(A, [0, 1], [1, 0])


def test_files(tmp_path):
    path = tmp_path / "model.toml"
    path.write_text(
        'inputs = ["u"]\noutputs = ["x"]\n[states]\nx = "u - a*x"\n[bounds]\na = [0, inf]'
    )
    equations = Equations.from_toml(path)
    assert equations.to_dict() == one_state("u - a*x", bounds={"a": (0, None)}).to_dict()
    assert pickle.loads(pickle.dumps(equations)).system == equations.system
    path.write_text('A = [["-a"]]\nB = [[1]]\nC = [[1]]')
    assert Equations.from_toml(path).system.matrix == equations.system.matrix
    for text, message in [
        ("[state]\nx = 1", "did you mean 'states'"),
        ("a = ", "TOML"),
        ("", "needs"),
    ]:
        path.write_text(text)
        with pytest.raises(si.SysidentError, match=message):
            Equations.from_toml(path)
    si.save(equations, path)
    assert si.load(path).to_dict() == equations.to_dict()
    path.write_text(path.read_text().replace("u - a*x", "print(a)"))
    with pytest.raises(si.ReadError, match="not a function"):
        si.load(path)
