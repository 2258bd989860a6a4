"""Every command on awkward logs, files and options: a right answer, or words that say why not."""

import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

import sysident as si
from sysident.cli.app import main

COLUMNS = ["--input", "Q", "--output", "T", "--time", "Time"]
ARX = ["--method", "arx", "--na", "1", "--nb", "1"]
RNG = np.random.default_rng(0)
U = np.repeat(RNG.choice([-5.0, 5.0], 50), 4)
Y = lfilter([0, 0.4], [1, -0.8], U) + 0.01 * RNG.normal(size=200)
TIME, HOLES = 2.0 * np.arange(200), np.where(RNG.random((2, 200)) < 0.1, np.nan, 1.0)
LOGS = {  # those from `good` to `holes` hold a plant of gain 2
    "good": (TIME, U, Y),
    "huge": (TIME, 1e30 * U, 1e30 * Y),
    "offset": (TIME + 1e9, U + 1e6, Y - 1e6),
    "holes": (TIME, U * HOLES[0], Y * HOLES[1]),
    "one row": (TIME[:1], U[:1], Y[:1]),
    "two rows": (TIME[:2], U[:2], Y[:2]),
    "constant input": (TIME, 0 * U, Y),
    "constant output": (TIME, U, 0 * Y),
    "one reading": (TIME, U, np.where(TIME == 20, 1.0, np.nan)),
    "no time": (0 * TIME, U, Y),
    "no rows": (TIME[:0], U[:0], Y[:0]),
}
COMMANDS = {
    "fit": ["fit", "log.csv", *COLUMNS, *ARX],
    "compare": ["compare", "m.json", "log.csv", *COLUMNS],
    "simulate": ["simulate", "m.json", "log.csv", *COLUMNS],
    "track": ["track", "log.csv", *COLUMNS, "--na", "1", "--nb", "1"],
    "stream": ["track", *COLUMNS, "--na", "1", "--nb", "1"],
    "tune": ["tune", "log.csv", *COLUMNS, "--poles", "1"],
    "fleet": ["fleet", "log.csv", *COLUMNS, "--workers", "1"],
}


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command on a log. A traceback, or a raw warning from NumPy, fails the test."""
    monkeypatch.chdir(tmp_path)
    si.save(si.Polynomial(A=[1, -0.8], B=[0, 0.4], dt=2.0, inputs="Q", outputs="T"), "m.json")

    def call(*arguments, log="good"):
        table = np.column_stack(LOGS[log])
        np.savetxt("log.csv", table, delimiter=",", header="Time,Q,T", comments="")
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("log.csv").read_bytes()))
        )
        with pytest.raises(SystemExit) as stopped:
            main(list(arguments))
        out, err = capsys.readouterr()
        assert not stopped.value.code or re.search(r"(?i)error: .{10}|failed", out + err)
        return stopped.value.code, out, err

    return call


@pytest.mark.parametrize("command", COMMANDS)
def test_no_log_gives_silent_nonsense(run, command):
    for log in LOGS:
        code, out, err = run(*COMMANDS[command], log=log)
        if re.search(r"(?<!margin )\b(nan|inf)\b", out):
            assert code or "warning" in out + err, log
        if command in ("fit", "tune", "fleet"):
            assert bool(code) == (log not in list(LOGS)[:4]), log


@pytest.mark.parametrize("log", list(LOGS)[:4])
def test_awkward_logs_give_the_true_gain(run, log):
    gain = json.loads(run(*COMMANDS["fit"], "--json", log=log)[1])["gain"]
    assert gain == [[pytest.approx(2, rel=0.01)]]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_bad_option_is_refused_by_name(run, command):
    bad = {"dt": ["-1", "nan", "inf"], "hold": ["x"], "decimal": ["x"], "torn": ["x"]}
    for name, values in (bad | {"encoding": ["x", "hex"], "separator": ["ab"]}).items():
        for value in values:
            code, out, err = run(*COMMANDS[command], f"--{name}", value)
            assert code == 1 and f"{name} is" in out + err
    code, out, err = run(*COMMANDS[command], "--input", "Q")
    assert code == 1 and "named twice" in out + err


@pytest.mark.parametrize("command", ["fit", "simulate", "track", "tune"])
def test_saving_never_replaces_the_log(run, command):
    assert "would be overwritten" in run(*COMMANDS[command], "--save", "log.csv")[2]
    assert Path("log.csv").read_text().startswith("Time,Q,T")


def test_a_file_that_holds_no_model_is_refused(run):
    si.save(si.recursive.RLS(2), "m.json")
    for arguments in (COMMANDS["compare"], COMMANDS["simulate"], ["tune", "m.json"]):
        assert "RLS" in run(*arguments)[2]
    assert "RLS" in run("track", "log.csv", "--start", "m.json")[2]


def test_options_that_would_do_nothing_are_refused(run):
    assert "not a saved model" in run("tune", "m.json", "--poles", "2")[2]
    assert "--on-change applies to a file" in run(*COMMANDS["stream"], "--on-change")[2]


def test_a_simulation_that_diverges_says_so(run):
    si.save(si.Polynomial(A=[1, -90], B=[0, 1], dt=2.0), "m.json")
    assert "the simulation diverges" in run(*COMMANDS["simulate"])[2]


def test_a_name_that_the_console_cannot_show_is_spelt_out(run, monkeypatch):
    si.save(si.Polynomial(A=[1, -0.8], B=[0, 1], dt=2.0, inputs="Q", outputs="θ"), "m.json")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert run("simulate", "m.json", "log.csv")[0] == 0
    console.seek(0)
    assert console.readline() == "time,\\u03b8\n"
