"""Text logs as people and loggers write them: the right values, or a refusal with the cause."""

import io

import numpy as np
import pytest

import sysident as si
from sysident.cli.options import LogOptions

pytestmark = pytest.mark.filterwarnings("error")
HEADER, ROWS = "Time,Q,T\n", "0,0,20.5\n0.5,50,-21.25\n1,50,1234.5\n1.5,0,22\n"
CLEAN = HEADER + ROWS
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text, **options):
    stream = io.BytesIO(text) if isinstance(text, bytes) else io.StringIO(text, newline="")
    return si.read(stream, **{"inputs": "Q", "outputs": "T", "time": "Time"} | options)


def each_line(text, form):
    return "".join(form.format(line) + "\n" for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "titles": "Run 7, oven 3\nTime of start: 10:00\n\n" + CLEAN,
    "comments": "# logger 2.1\n# " + CLEAN + "# end\n",
    "units": HEADER + "s,%,°C\n" + ROWS,
    "empty rows": CLEAN.replace("\n", "\n\n") + ",,\n",
    "semicolons": GERMAN,
    "thousands": GERMAN.replace("1234", "1.234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": each_line(CLEAN.replace(",", "   "), "  {}"),
    "spaces and decimal commas": GERMAN.replace(";", " "),
    "spaced names": "Time (s)  Q (%)  T (deg C)\n" + ROWS.replace(",", " "),
    "quotes": each_line(CLEAN.replace(",", '","'), '"{}"'),
    "trailing separator": each_line(CLEAN, "{},"),
    "a last column that all rows lack": "Time,Q,T,Comment\n" + ROWS,
    "text with a line break": "Time,Q,T,Note\n" + each_line(ROWS, '{},"a,\nb"'),
    "padded text": "Time,Q,T,Note\n" + each_line(ROWS, "{},ok\0\0"),
    "case and spaces": " time , q , T \n" + ROWS,
    "newest first": HEADER + "".join(reversed(ROWS.splitlines(keepends=True))),
    "totals": CLEAN + "Average,25,314\n",
    "code fence": "```\n" + CLEAN + "```\n",
    "typographic signs": CLEAN.replace("-21.25", "−２１．２５"),
    "accountant's minus": CLEAN.replace("-21.25", "(21.25)"),
    "Fortran exponent": CLEAN.replace("1234.5", "1.2345D+03"),
    "Windows": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": ("Kühler für Öl\n" + CLEAN).encode("cp1252"),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_clean_data(form):
    data = read(SAME[form])
    assert data.y.ravel().tolist() == [20.5, -21.25, 1234.5, 22]
    assert (data.u.ravel().tolist(), data.dt, data.start) == ([0, 50, 50, 0], 0.5, 0)


@pytest.mark.parametrize("text", [ROWS, CLEAN, "Run 7\n" + SAME["units"], SAME["spaces"]])
def test_columns_by_position(text):
    assert np.array_equal(read(text, inputs=1, outputs=2, time=0).y, read(CLEAN).y)


def test_names_and_units_are_kept():
    assert read(SAME["units"]).units == {"Q": "%", "T": "°C"}
    data = read("Time (ms),Q [%],T (K)\n" + ROWS, time_unit="s", units={"Q": "W"})
    assert (data.dt, data.units, data.outputs) == (0.0005, {"Q": "W", "T": "K"}, ("T",))


def test_a_lone_column_needs_no_name():
    data = si.read(io.StringIO("flow\n1\n2.5\n3\n"), dt=2)
    assert (data.y.ravel().tolist(), data.outputs, data.nu, data.dt) == (
        [1, 2.5, 3],
        ("flow",),
        0,
        2,
    )


@pytest.mark.parametrize("word", ["", "Bad", "I/O Timeout", "#N/A", "NaN", "inf", "9.9e37", "-999"])
def test_what_is_missing_is_counted_and_never_zero(word):
    with pytest.warns(si.IdentificationWarning, match="1 of 4 values in column 'T'.*line 3"):
        data = read(CLEAN.replace("-21.25", word), missing=-999)
    np.testing.assert_array_equal(data.y.ravel(), [20.5, np.nan, 1234.5, 22])


def test_a_likely_code_for_missing_is_pointed_out():
    rows = "".join(f"{k},1,{-9999 if k == 7 else k}\n" for k in range(30))
    with pytest.warns(si.IdentificationWarning, match="line 9.*missing=-9999"):
        read(HEADER + rows)


def test_switches_are_ones_and_zeros():
    assert read("Time,Q,T\n0,ON,1\n1,off,2\n2,True,3\n").u.ravel().tolist() == [1, 0, 1]


def test_a_last_number_that_was_cut_short_is_left_out():
    rows = "".join(f"{k},1,{20 + k / 7:.3f}\n" for k in range(40))
    assert len(read(HEADER + rows[:-1])) == 40
    with pytest.warns(si.IdentificationWarning, match="line 41 ends in the middle"):
        assert len(read(HEADER + rows[:-6])) == 39


TORN = CLEAN.replace("0.5,50,", "0.5,")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (HEADER, "no row of numbers"),
        (TORN, "line 3 has 2 fields, not 3.*torn='missing'"),
        (CLEAN.replace("1,50", "1,50,7"), "line 4 has 4 fields"),
        (CLEAN.replace("-21", "\0\0"), "line 3 holds zero bytes"),
        ("Time;Q;T\n0;1;1,234\n1;0;1,235\n", "line 2 has '1,234'.*decimal="),
        (CLEAN.replace("22", "2.2.2"), "line 5 has '2.2.2' in column 'T'"),
        (CLEAN.replace("22", "22 mV"), "line 5 has '22 mV'"),
        ("Time,Q,T\n0,1,20,5\n1,0,21,5\n", "3 names but the rows have 4 fields"),
        ("Time Oven temp Q T\n0 1 2 3\n1 2 3 4\n", "5 names but the rows have 4 fields"),
        ("Time,Q,Temp\n" + ROWS, "no column 'T'.*'Time', 'Q', 'Temp'"),
        (ROWS, "no header.*by position"),
        ("Time,Q,T,T\n" + each_line(ROWS, "{},1"), r"positions \[2, 3\]"),
        ("Time,Q,T\n0,1,Bad\n1,0,Bad\n", "'T' holds no numbers"),
        (CLEAN.replace("50,-", '"50,-'), "line 3 has a quotation mark"),
        (bytes(range(256)) * 4, "encoding="),
    ],
)
def test_a_broken_or_ambiguous_log_is_refused(text, cause):
    with pytest.raises(si.ReadError, match=cause):
        read(text)


def test_each_option_settles_its_doubt():
    ambiguous = "Time;Q;T\n0;1;1,234\n1;0;1,235\n"
    assert read(ambiguous, decimal=",").y[0, 0] == 1.234
    assert read(ambiguous, decimal=".").y[0, 0] == 1234
    assert len(read(CLEAN.replace(",", "!"), separator="!")) == 4
    assert (
        len(read(CLEAN.replace("T\n", "Жар\n").encode("cp1251"), outputs="Жар", encoding="cp1251"))
        == 4
    )
    assert read(TORN, skip_lines=range(2, 4)).y.ravel().tolist() == [1234.5, 22]
    with pytest.warns(si.IdentificationWarning):
        assert np.isnan(read(TORN, torn="missing").y.ravel()).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": -1},
        {"inputs": "T"},
        {"time": ["Time", "Q", "T"]},
        {"dt": 0},
        {"hold": "linear"},
        {"separator": "::"},
        {"missing": [None]},
        {"skip_lines": [0]},
        {"encoding": "klingon"},
        {"units": {"P": "bar"}},
        {"units": "bar"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(si.ArgumentError):
        read(CLEAN.encode(), **options)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as stream:
        stream.truncate(2**30 + 1)
    with pytest.raises(si.LimitError, match="1 GiB"):
        si.read(tmp_path / "huge.csv")


def test_the_command_line_counts_from_one_and_speaks_of_flags(tmp_path):
    (tmp_path / "log.csv").write_text(TORN)
    with pytest.raises(si.ReadError, match=r"log\.csv: line 3.*--torn 'missing'"):
        LogOptions(outputs=["T"]).read(tmp_path / "log.csv")
    data = LogOptions(outputs=["#3"], skip_lines="3,5-").read(tmp_path / "log.csv")
    assert data.y.ravel().tolist() == [20.5, 1234.5]


def test_a_word_does_not_pass_for_on_change():
    with pytest.raises(si.ArgumentError, match="on_change is 'no'"):
        si.read(io.StringIO(CLEAN), inputs="Q", outputs="T", time="Time", on_change="no")
