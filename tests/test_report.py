"""HTML reports, as a browser shows them."""

import io
import os
import re
import shutil
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from batches import HOLDS, VIOLATED, write_list, write_split_model
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from processes import wait_for
from support import NNVERIFY, SPECS, cli, mlp, model_of, node, parse_witness, property_text, save, verify

from nnverify.ir.declared import Declared
from nnverify.ir.options import Options
from nnverify.ir.result import Comparison, Result, Scene, Verdict, Witness
from nnverify.report.batch_summary import BatchSummary
from nnverify.report.html.counterexample import arranged
from nnverify.report.html.file import SIGNATURE
from nnverify.report.html.pages import batch_page, run_page
from nnverify.report.html.picture import pictures_of
from nnverify.report.results_csv import Outcome

MARKUP = """<img src=x onerror="document.title=1"><script>&amp;'{{7*7}}"""
TEXTBOOK = SPECS / "textbook.onnx", SPECS / "textbook_violated.vnnlib"
FINITE = st.floats(allow_nan=False, allow_infinity=False)
STALE = SIGNATURE + "an earlier pass"


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium on the PATH; on Debian, apt-get install chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def visit(browser, request):
    """Opens a report, and checks what must hold of every one. NNVERIFY_SCREENSHOTS names a folder for pictures."""
    page, requests, complaints = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))

    def visit(path):
        requests.clear()
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate(
            "[...document.images].every(it => it.src.startsWith('data:') && it.naturalWidth && it.alt)"
        )
        assert page.evaluate("document.scripts.length == 1 && !document.querySelector('[onerror]')")
        for width in (360, 1100):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            if folder := os.environ.get("NNVERIFY_SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"{request.node.name}-{path.stem}-{width}.png"), full_page=True)
        return page

    yield visit
    page.close()
    assert not complaints


def cells(page, table):
    return page.locator(f"{table} tbody tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.innerText))")


def pixels(url):
    return np.asarray(Image.open(io.BytesIO(b64decode(url.partition(",")[2]))).convert("RGB"), float)


def photo(height, width, channels):
    """Smooth, different in each channel and direction, and reaching 0 and 1 in each channel."""
    rows, columns, layers = np.ogrid[:height, :width, :channels]
    return np.clip(0.5 + 0.8 * np.sin(7 * rows / height + 2 * layers) * np.cos(4 * columns / width + layers), 0, 1)


def test_a_counterexample_is_a_table_against_its_bounds(tmp_path, visit):
    model = model_of([node("Neg", "x", "y")], [1, 3])
    model.graph.input[0].name = model.graph.node[0].input[0] = MARKUP
    text = property_text(3, 3, [(-1, 3), (2, 2), (0, 8)], "(or (>= Y_0 0.5) (<= Y_2 (- Y_1 100)))")
    model_path, written = save(tmp_path, model, text)
    prop = Path(written).rename(tmp_path / f"{MARKUP}.vnnlib")
    done = cli("run", model_path, prop, "--report", tmp_path / "run.html")
    inputs, outputs = parse_witness(done.stdout)
    page = visit(tmp_path / "run.html")
    assert (done.returncode, page.inner_text("h1")) == (1, "sat: the property is violated")
    assert MARKUP in page.title()
    assert str(prop) in page.inner_text("dl")
    rows = cells(page, ".inputs")
    assert [row[1] for row in rows] == [f"{MARKUP}[0,{i}]" for i in range(3)]
    assert [(row[3], row[5]) for row in rows] == [("-1", "3"), ("2", "2"), ("0", "8")]
    assert [float(row[2]) for row in rows] == pytest.approx(inputs, rel=1e-5)
    assert [float(row[2]) for row in cells(page, ".outputs")] == pytest.approx(outputs, rel=1e-5)
    met, missed = cells(page, ".constraints")
    assert (met[:2], met[3]) == (["Y_0 >= 0.5", f"{outputs[0]:.6g} ≥ 0.5"], "yes")
    assert (missed[1], missed[3]) == (f"{outputs[2] + 0:.6g} > -102", "no")
    track, dot = (page.locator(part).first.bounding_box() for part in (".range", ".dot"))
    assert (dot["x"] + dot["width"] / 2 - track["x"]) / track["width"] == pytest.approx((inputs[0] + 1) / 4, abs=0.02)


def test_vnnlib_2_keeps_its_names_and_gets_one_picture(tmp_path, visit):
    tensors = "(declare-input {} real [1,1,8,8]) (declare-output {} real [1,1,1,1])".format
    text = f"(vnnlib-version <2.0>) (declare-network f {tensors('A', 'P')})"
    text += f"(declare-network g (equal-to f) {tensors('B', 'Q')})"
    for (row, column), value in np.ndenumerate(photo(8, 8, 1)[:, :, 0]):
        a, b = (f"{name}[0,0,{row},{column}]" for name in "AB")
        text += "".join(f"(assert (>= {x} {value:.3f})) (assert (<= {x} {value + 0.1:.3f}))" for x in (a, b))
    text += "(assert (>= (* P[0,0,0,0] Q[0,0,0,0]) 0.1))"
    files = save(tmp_path, model_of([node("GlobalAveragePool", "x")], [1, 1, 8, 8]), text)
    assert cli("run", *files, "--report", tmp_path / "run.html").returncode == 1
    page = visit(tmp_path / "run.html")
    assert page.locator(".pictures figcaption").all_inner_texts() == ["Original", "Changed", "Difference"]
    (first, _, p, _), (second, _, q, _) = cells(page, ".outputs")
    ((text, sides, _, is_met),) = cells(page, ".constraints")
    assert (text, is_met) == (f"{first}*{second} >= 0.1", "yes")
    assert float(sides.split()[0]) == pytest.approx(float(p) * float(q), rel=1e-4)


def test_of_many_outputs_the_one_that_violates_most_is_shown():
    box, losses = [(0, 0)] * 49 + [(-1, -1)], " ".join(f"(<= Y_0 Y_{j})" for j in range(1, 50))
    result = verify(model_of([node("Neg", "x")], [1, 50]), property_text(50, 50, box, f"(or {losses})"))
    shown = arranged(result.witness, result.scene)
    assert shown.constraints[0].text == "Y_0 <= Y_49"
    assert {0, 49} <= {output.number for output in shown.outputs}


def test_the_bounds_are_those_of_the_case_that_is_violated():
    cases = "(or (and (>= X_0 0) (<= X_0 3) (>= Y_0 9)) (and (>= X_0 1) (<= X_0 2) (<= Y_0 0)))"
    scene = verify(model_of([node("Neg", "x")], [1, 1]), property_text(1, 1, [], cases)).scene
    assert (*np.frombuffer(scene.lower), *np.frombuffer(scene.upper)) == (1, 2)
    assert [(it.text, it.is_met) for it in scene.comparisons] == [("Y_0 <= 0.0", True)]


@given(
    st.sampled_from(["grey", "flat grey", "first", "last", "flat first", "flat last"]),
    st.sampled_from(["unit", "bytes", "standardised"]),
    st.integers(8, 20),
    st.sampled_from([0.01, 0.05]),
)
def test_pictures_show_the_image_however_it_is_stored(layout, scale, side, radius):
    channels = 1 if "grey" in layout else 3
    image = photo(side, side if "flat" in layout else side + 3, channels)
    lower, upper = np.clip(image - radius, 0, 1), np.clip(image + radius, 0, 1)
    changed = np.where(np.arange(side)[:, None, None] < 4, upper, image)

    def stored(values):
        mean, deviation = np.array([0.49, 0.45, 0.41])[:channels], np.array([0.23, 0.2, 0.27])[:channels]
        values = {"unit": values, "bytes": 255 * values, "standardised": (values - mean) / deviation}[scale]
        return values if "last" in layout else np.moveaxis(values, 2, 0)

    shape = (1, image.size) if "flat" in layout else (1, *stored(image).shape)
    found = pictures_of(shape, *(stored(values).ravel() for values in (changed, lower, upper)))
    assert np.abs(pixels(found.original) - 255 * image).max() <= 1
    assert np.abs(pixels(found.changed) - 255 * changed).max() <= 1
    difference = pixels(found.difference)
    assert np.ptp(difference[4:], axis=(0, 1)).max() <= 3
    assert np.abs(difference[:4] - difference[-1, -1]).max() > 100


@pytest.mark.parametrize("shape", [(1, 5), (1, 16), (1, 785), (1, 4, 100), (1, 5, 16, 16), ()])
def test_what_is_no_image_gets_no_picture(shape):
    zeros = np.zeros(shape).ravel()
    assert pictures_of(shape, zeros, zeros, zeros + 1) is None


def test_150_000_inputs_make_a_small_page(tmp_path, visit):
    image = np.moveaxis(photo(224, 224, 3), 2, 0).ravel()
    changed = image + np.random.default_rng(0).uniform(-0.03, 0.03, len(image))
    changed[77_777] = image[77_777] + 0.04
    witness = Witness(tuple(changed), tuple(np.arange(1000.0)), ())
    for name, shape, pictures in [("image", (1, 3, 224, 224), 3), ("series", (1, 2, 75_264), 0)]:
        tensors = Declared("x", "float32", shape, "X", 0), Declared("y", "float32", (1, 1000), "Y", 0)
        scene = Scene(tensors, (image - 0.04).tobytes(), (image + 0.04).tobytes(), ())
        path = tmp_path / f"{name}.html"
        path.write_text(run_page("m", "p", Result(Verdict.SAT, witness=witness, scene=scene), Options(), 1), "utf-8")
        page = visit(path)
        assert path.stat().st_size < 1e6
        assert page.locator(".pictures img").count() == pictures
        assert (page.locator(".inputs tbody tr").count(), len(cells(page, ".outputs"))) == (100, 20)
        assert "X_77777" in page.text_content(".inputs")


def test_a_run_that_times_out_shows_its_search(tmp_path, endless, visit):
    done = cli("run", *endless, "--timeout", 4, "--workers", 1, "--report", tmp_path / "run.html")
    page = visit(tmp_path / "run.html")
    assert (done.returncode, page.inner_text("h1")) == (3, "timeout: out of time")
    assert page.locator("header p").all_inner_texts() == done.stderr.splitlines()[-2:]
    assert page.get_by_alt_text("The bound over time").is_visible()


@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(st.lists(st.floats(allow_nan=False), min_size=3, max_size=3), st.sampled_from([1, 64]), FINITE, FINITE)
def test_a_counterexample_of_any_scale_is_drawn_within_its_tracks(ends, size, output, limit):
    lower, value, upper = sorted(ends)
    assume(np.isfinite(value))
    tensors = Declared("x", "float64", (size,), "X", 0), Declared("y", "float64", (), "Y", 0)
    met = Comparison("Y_0 <= c", (output, limit), "≤", limit - output, True, (0,), limit)
    scene = Scene(tensors, np.full(size, lower).tobytes(), np.full(size, upper).tobytes(), (met,))
    result = Result(Verdict.SAT, witness=Witness((value,) * size, (output,), ()), scene=scene)
    places = re.findall(r"(?:left|right): (\S+)%", run_page("m", "p", result, Options(), 1))
    assert places
    assert all(0 <= float(place) <= 100 for place in places)


def test_an_error_replaces_the_report_with_its_cause(tmp_path, visit):
    (tmp_path / "run.html").write_text("something else")
    done = cli("run", TEXTBOOK[0], f"{MARKUP}\udcff\x1b", "--report", "run.html", cwd=tmp_path)
    assert done.returncode == 2
    assert f"{MARKUP}\\udcff\\x1b: cannot be read" in visit(tmp_path / "run.html").inner_text("header")


def test_a_batch_is_a_cactus_plot_and_a_table(tmp_path, visit):
    quoted = MARKUP.replace('"', '""')
    write_list(tmp_path, f"{HOLDS},60", f"{VIOLATED},60", f'textbook.onnx,"{quoted}",60')
    (tmp_path / "known.csv").write_text(f"{HOLDS},sat\n")
    options = "--expect", "known.csv", "--jobs", 1, "--out", "new", "--report", "new/batch.html"
    assert cli("batch", "list.csv", *options, cwd=tmp_path).returncode == 1
    page = visit(tmp_path / "new/batch.html")
    assert page.inner_text("h1") == "2 of 3 instances decided, with 1 contradiction"
    assert page.get_by_alt_text("Cactus plot").is_visible()
    rows = cells(page, ".listing")
    assert [row[3] for row in rows] == ["unsat", "sat", "error"]
    assert "Contradiction: expected sat" in rows[0][2]
    assert rows[2][2].startswith(MARKUP)


def test_10_000_instances_can_be_searched_and_sorted(tmp_path, visit):
    verdicts, times = list(Verdict) * 2000, np.random.default_rng(0).lognormal(0, 2, 10_000)
    outcomes = [Outcome(f"net_{n % 7}.onnx", f"p{n}.vnnlib", verdicts[n], times[n], 0, (), "") for n in range(10_000)]
    path = tmp_path / "batch.html"
    path.write_text(batch_page("list.csv", BatchSummary(outcomes, {}, 0, "results.csv"), Options(), 1), "utf-8")
    page = visit(path)
    assert page.inner_text("output") == "Showing 100 of 10,000"
    page.get_by_text("Show more").click()
    assert page.locator("tbody tr:visible").count() == 200
    page.select_option("select", "sat")
    page.get_by_role("button", name="Seconds").dblclick()
    slowest = sorted(range(1, 10_000, 5), key=lambda n: -times[n])[:20]
    assert [row[2] for row in cells(page, ".listing")[:20]] == [f"p{n}.vnnlib" for n in slowest]
    page.fill("input", "P9996.")
    assert [row[0] for row in cells(page, ".listing")] == ["9997"]


@pytest.fixture
def classifier(tmp_path):
    """Class 1 is for a mean above 0.5. Within 0.1, its samples are certified, broken, misclassified and certified."""
    model, _ = save(tmp_path, mlp([([[0.0] * 64, [1 / 64] * 64], [0.5, 0.0])]), "")
    pattern = photo(8, 8, 1).ravel() / 5
    samples = np.array([pattern - pattern.mean() + mean for mean in (0.8, 0.55, 0.2, 0.25)], np.float32)
    np.savez(data := tmp_path / f"{MARKUP}.npz", x=samples, y=[1, 1, 1, 0])
    return model, data, pattern


def test_certify_shows_its_accuracies_and_the_samples_that_break(tmp_path, classifier, visit):
    model, data, pattern = classifier
    options = "--epsilon", 0.1, "--at-least", 0.75, "--jobs", 1, "--report", tmp_path / "certify.html"
    assert cli("certify", model, data, *options).returncode == 1
    page = visit(tmp_path / "certify.html")
    assert page.locator(".tiles b").all_inner_texts() == ["75.00%", "50.00%", "50.00%"]
    assert "75% cannot be met" in page.inner_text("header")
    assert str(data) in page.inner_text("dl")
    assert [row[3] for row in cells(page, ".listing")] == ["certified", "broken", "misclassified", "certified"]
    assert page.inner_text(".gallery h3") == "Sample 1, of class 1"
    original, changed = (pixels(page.get_by_alt_text(it).get_attribute("src")) for it in ("Original", "Changed"))
    assert np.corrcoef(original[:, :, 0].ravel(), pattern)[0, 1] > 0.999
    assert changed.mean() < original.mean()
    page.click(".gallery summary")
    assert cells(page, ".constraints")[0][3] == "yes"


def test_a_gate_shows_the_properties_that_it_states(tmp_path, classifier, visit):
    classifier[1].rename(tmp_path / "data.npz")
    checks = {
        "modest": 'certify = { data = "data.npz", epsilon = 0.1, at_least = 0.5 }',
        "strict": 'certify = { data = "data.npz", epsilon = 0.1, at_least = 0.75 }',
        "sparse": 'robustness = { sample = "data.npz", index = 1, epsilon = 6, norm = 1, valid_range = [0, 1] }',
    }
    text = "".join(f'[checks.{name}]\nmodels = "model.onnx"\n{check}\n' for name, check in checks.items())
    (tmp_path / "nnverify.toml").write_text(text)
    assert cli("gate", "--jobs", 1, "--report", "gate.html", cwd=tmp_path).returncode == 1
    page = visit(tmp_path / "gate.html")
    assert "50% is met" in cells(page, ".listing")[0][2]
    assert page.locator("article .tiles b").all_inner_texts() == ["75.00%", "50.00%", "50.00%"]
    assert [article.locator(".pictures").count() for article in page.locator("article").all()] == [1, 1]
    original = pixels(page.get_by_alt_text("Original").last.get_attribute("src"))[:, :, 0].ravel()
    assert np.abs(original - 255 * np.load(tmp_path / "data.npz")["x"][1]).max() <= 1


def test_a_gate_shows_each_failure(tmp_path, visit):
    write_list(tmp_path)
    name = MARKUP.replace('"', '\\"')
    checks = {"good": "textbook_holds.vnnlib", name: "textbook_violated.vnnlib", "lost": "<b>.vnnlib"}
    text = "".join(f'[checks."{n}"]\nmodels = "textbook.onnx"\nproperties = "{p}"\n' for n, p in checks.items())
    (tmp_path / "nnverify.toml").write_text(text)
    assert cli("gate", "--jobs", 1, "--report", "gate.html", cwd=tmp_path).returncode == 1
    page = visit(tmp_path / "gate.html")
    assert page.inner_text("h1").startswith("The gate fails: 1 of 3 proved")
    assert {row[0]: row[1] for row in cells(page, ".checks")} == {"good": "pass", MARKUP: "fail", "lost": "fail"}
    assert len(cells(page, "article.sat .inputs")) == 2
    assert "'<b>.vnnlib' matches no file" in page.inner_text("article.error")
    page.get_by_role("link", name="textbook_violated").click()
    assert page.inner_text(":target h2") == f"{MARKUP} sat"


@pytest.mark.parametrize(
    "command", [("run", *TEXTBOOK), ("batch", "list.csv"), ("gate", SPECS / "controller/nnverify.toml")]
)
def test_a_bad_path_is_refused_before_any_work(tmp_path, command):
    write_list(tmp_path, f"{HOLDS},60")
    (tmp_path / "folder.html").mkdir()
    before = sorted(tmp_path.iterdir())
    for path, cause in [("no/r.html", "cannot be written"), ("folder.html", "a file"), ("textbook.onnx", "report")]:
        done = cli(*command, "--report", path, cwd=tmp_path)
        assert (done.returncode, done.stdout.strip("\n") in ("", "error")) == (2, True)
        assert f"{path}: " in done.stderr
        assert cause in done.stderr
    assert sorted(tmp_path.iterdir()) == before


def test_a_report_never_replaces_an_input_or_the_result(tmp_path):
    write_list(tmp_path, "textbook.onnx,p.html,60")
    write_split_model(tmp_path, 1.0)
    shutil.copy(TEXTBOOK[1], tmp_path / "p.html")
    (tmp_path / "link.html").symlink_to("split.data")
    (tmp_path / "nnverify.toml").write_text('[checks.a]\nmodels = "textbook.onnx"\nproperties = "*.html"')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for command, report, cause in [
        (["run", "textbook.onnx", "p.html"], "./p.html", "is an input"),
        (["run", "split.onnx", "p.html"], "link.html", "is an input"),
        (["batch", "list.csv"], "p.html", "is an input"),
        (["certify", "textbook.onnx", "p.html", "--epsilon=1"], "p.html", "is an input"),
        (["gate"], "p.html", "is an input"),
        (["run", *TEXTBOOK, "--result", "r.html"], "r.html", "cannot be both"),
        (["run", "textbook.onnx", "p.html", "--mistyped"], "p.html", "No such option"),
    ]:
        done = cli(*command, "--report", report, cwd=tmp_path)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_stale_report_never_survives(tmp_path, endless):
    report = tmp_path / "r.html"
    failing = ["run", "--mistyped"], ["gate", "--jobs=0"], ["batch", "lost.csv"], ["run", *TEXTBOOK, "--result=no/out"]
    for command in failing:
        report.write_text(STALE)
        assert (cli(*command, f"--report={report}", cwd=tmp_path).returncode, report.exists()) == (2, False)
    report.write_text(STALE)
    with subprocess.Popen([*NNVERIFY, "run", *endless, "--timeout", "60", "--report", report]) as running:
        wait_for(lambda: not report.exists())
        running.terminate()
    assert (running.returncode, report.exists()) == (143, False)


def test_without_the_extra_only_reports_are_refused(tmp_path):
    program = "import sys; sys.modules.update(matplotlib=None, jinja2=None); from nnverify.__main__ import main; main()"
    command = [sys.executable, "-c", program, "run", *TEXTBOOK]
    assert subprocess.run(command, capture_output=True).returncode == 1
    done = subprocess.run([*command, "--report", tmp_path / "r.html"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "error\n")
    assert "pip install 'nnverify[report]'" in done.stderr
