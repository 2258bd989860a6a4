"""The HTML report: its verdict, every kind of model, and the page in a browser."""

import base64
import os
import re
import shutil
import xml.etree.ElementTree as ET

import numpy as np
import pytest

import sysident as si
from benchmarks.changing_plants import switched_armax, training_trials
from sysident.validation.assessment import assess

PLANT = si.Polynomial(A=[1, -0.9], B=[0, 0.1])
NAMES = ["<script>alert(1)</script>", "$x^$", "[red]", "=1+1"]


def record(seed=0, noise=0.01):
    rng = np.random.default_rng(seed)
    u = np.repeat(rng.permutation(np.linspace(-1.5, 1.5, 30)), 10)
    return si.Data(y=PLANT.simulate(u)[:, 0] + noise * rng.normal(size=300), u=u)


def written(model, test, folder, **options):
    si.write_report(model, test, folder / "report.html", **options)
    return (folder / "report.html").read_text(encoding="utf-8")


def test_the_verdict_follows_the_evidence():
    test = record()
    good = assess(PLANT.replace(C=[1, -0.9]), test)
    assert (good.grade, good.warnings) == ("good", ()) and "pure noise" in good.remarks[0]
    weak = assess(PLANT.replace(B=[0, 0.06]), test)
    assert weak.grade == "fair" and "still follow 'u'" in weak.remarks[0]
    assert assess(PLANT.replace(B=[0, -0.1]), test).grade == "poor"
    assert "noise in this record" in assess(PLANT.replace(C=[1, -0.9]), record(noise=0.5)).headline
    model = si.oe(test, nb=1, nf=1)
    assert any("fitted on this record" in remark for remark in assess(model, test).remarks)
    assert not any("fitted on" in remark for remark in assess(model, record(1)).remarks)
    with pytest.warns(si.IdentificationWarning):
        beyond = assess(model, si.Data(y=3 * test.y, u=3 * test.u))
    assert beyond.grade == "fair" and len(beyond.warnings) == 1
    assert assess(PLANT.replace(A=[1, -1.1]), test).comparison.steps == 10


def grey_box():
    equations = si.greybox.Equations(
        states={"x": "(k*u - x)/tau"}, outputs={"y": "x"}, inputs=["u"]
    )
    return si.greybox.fit(record(), equations)


KINDS = {
    "identify": lambda: (si.identify(record()), record(1), 6),
    "process": lambda: (si.process(record(), poles=1), record(1), 6),
    "narx": lambda: (si.narx(record(), na=1, nb=1), record(1), 3),
    "kernel narx": lambda: (si.kernel_narx(record(), na=1, nb=1), record(1), 3),
    "grey box": lambda: (grey_box(), record(1), 6),
    "switched": lambda: (si.switched(switched_armax(0).data, 2, 2), switched_armax(1).data, 8),
    "trials": lambda: (
        si.time_varying(training_trials("ex1", 5, 0, 0.01), 1, 1),
        training_trials("ex1", 1, 1, 0.01)[0],
        3,
    ),
    "no input": lambda: (si.Polynomial(A=[1, -0.9]), si.Data(y=record().y), 4),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_gets_a_page(kind, tmp_path):
    model, test, pictures = KINDS[kind]()
    page = written(model, test, tmp_path)
    assert page.count("<figure>") == pictures and "Not drawn" not in page
    assert f"fit {assess(model, test).comparison.fit[0]:.1f}%" in page
    assert " object at 0x" not in page
    assert ("(chosen)" in page) == (kind == "identify")


def test_a_record_too_poor_for_the_checks_still_gets_a_page(tmp_path):
    page = written(PLANT, si.Data(y=[1, 0.9, np.nan, 0.73, 0.66], u=np.zeros(5)), tmp_path)
    assert "errors were not tested" in page and "record was not checked" in page


def test_a_failure_leaves_the_old_file(tmp_path):
    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(si.DataError, match="1 inputs"):
        si.write_report(PLANT, si.Data(y=np.ones(20)), path)
    with pytest.raises(si.ArgumentError, match="the call is"):
        si.write_report(record(), PLANT, path)
    assert path.read_text() == "old"


@pytest.fixture(scope="module")
def awkward_page(tmp_path_factory):
    first, second = record(0), record(1)
    data = si.Data(
        y=np.hstack([first.y, second.y]),
        u=np.hstack([first.u, second.u]),
        outputs=NAMES[:2],
        inputs=NAMES[2:],
        units={"[red]": '"><img src=x>', "=1+1": "温度"},
        notes=["</li><script>alert(2)</script>"],
    )
    folder = tmp_path_factory.mktemp("report")
    model, test = si.arx(data, 1, 1), data.replace(u=2 * data.u)
    return written(
        model, test, folder, title="</title>{{ 7*7 }}" + "x" * 80
    ), folder / "report.html"


def test_names_stay_text_in_the_page_and_its_pictures(awkward_page):
    page = awkward_page[0]
    assert "<script" not in page and "<img src=x" not in page and "{{ 7*7 }}" in page
    images = [base64.b64decode(part) for part in re.findall(r'base64,([^"]+)', page)]
    text = "".join("".join(ET.fromstring(image).itertext()) for image in images)
    assert all(name in text for name in ["<script>", *NAMES[1:], "温度"])
    assert re.findall(r'<section id="(\w+)"', page) == [
        "verdict", "warnings", "model", "validation", "data",
    ]  # fmt: skip


@pytest.mark.skipif(
    not shutil.which("chromium") and not os.environ.get("CI"), reason="needs chromium on the PATH"
)
def test_the_page_opens_offline_at_desktop_and_phone_widths(awkward_page):
    from playwright.sync_api import sync_playwright

    address, problems, requests = awkward_page[1].as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width in (1280, 360):
            page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
            page.route(re.compile("^(?!file:|data:)"), lambda route: route.abort())
            page.on("request", lambda request: requests.append(request.url))
            for event in ("console", "pageerror", "dialog", "requestfailed"):
                page.on(event, lambda problem: problems.append(problem))
            page.goto(address)
            assert all(name in page.inner_text("#data") for name in NAMES)
            assert page.locator("script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            sizes = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert len(sizes) == 6 and min(sizes) == (768 if width > 600 else 384)
        browser.close()
    assert problems == []
    assert {url for url in requests if not url.startswith("data:")} == {address}
