"""The pages in headless Chromium: they draw, answer the mouse, log no error and make no request."""

from contextlib import contextmanager

import pytest
from launching import EXAMPLES, distexec
from page_reading import MARKUP, write_graph

from distexec.cli.main import main
from distexec.report.curves import Chart, Curve, write_curves_page

pytestmark = pytest.mark.slow

RANGE = "document.querySelector('.gantt').layout.xaxis.range"
RECTANGLES = "document.querySelector('.gantt').data.filter(x => x.fill).reduce((sum, x) => sum + x.x.length / 5, 0)"


@pytest.fixture(scope="module")
def opened(program):
    path = program("chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import sync_playwright

    @contextmanager
    def opened(file):
        page, complaints, requests = browser.new_page(viewport={"width": 1300, "height": 1400}), [], []
        page.set_default_timeout(120_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        page.wait_for_selector("body.drawn")
        yield page
        assert page.locator("main a[href], main a[*|href]").count() == 0
        assert (complaints, requests) == ([], [file.as_uri()])
        page.close()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        yield opened


def point(page, across, down):
    box = page.locator(".gantt .nsewdrag").first.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def zoom(page, start, end):
    before = page.evaluate(RANGE)
    page.mouse.move(*point(page, start, 0.5))
    page.mouse.down()
    page.mouse.move(*point(page, end, 0.5), steps=3)
    page.mouse.up()
    page.wait_for_function(f"before => {RANGE}[1] < before[1]", arg=before)


def test_a_run_on_two_ranks(opened, tmp_path):
    distexec("run", EXAMPLES / "kalman.py", "--set", "n=200", "--spread", "--report", tmp_path / "r.html", ranks=2)
    with opened(tmp_path / "r.html") as page:
        assert page.locator(".annotation-text").all_text_contents() == ["Predicted", "Measured", "Memory of each rank"]
        assert {"critical path", "messages"} <= set(page.locator(".legendtext").all_text_contents())
        assert page.locator(".traffic .hm image").count() == 1 and page.locator(".findings li").count()
        chart, below = page.locator(".gantt .main-svg").first.bounding_box(), page.locator("table").first.bounding_box()
        assert chart["y"] + chart["height"] < below["y"]

        drawn = page.locator(".gantt .trace").count()
        page.locator(".legend .traces", has_text="critical path").locator(".legendtoggle").click()
        page.wait_for_function(f"() => document.querySelectorAll('.gantt .trace').length === {drawn - 2}")


def test_many_tasks_with_markup_for_names(opened, tmp_path):
    graph = write_graph(tmp_path / "g.json", [f"{MARKUP} {n}" for n in range(100_000)], [MARKUP, "m1"])
    assert main(["schedule", str(graph), "--scheduler=heft", "--report", str(tmp_path / "r.html"), "--quiet"]) == 0
    with opened(tmp_path / "r.html") as page:
        whole = page.evaluate(RANGE)
        assert page.evaluate(RECTANGLES) < 2000
        assert page.locator(".gantt .ytick text, .traffic .xtick text").all_text_contents() == [MARKUP, "m1"] * 2
        assert page.locator(".legendtext").first.text_content() == MARKUP
        zoom(page, 0.5, 0.53)
        zoom(page, 0.5, 0.53)
        assert 50 < page.evaluate(RECTANGLES) < 150  # each task by itself
        page.mouse.move(*point(page, 0.5, 0.25))
        name, when = page.locator(".tooltip").text_content().split("\n")
        assert abs(int(name.removeprefix(MARKUP)) - 51_545) < 300 and when.startswith(f"{MARKUP}: ")
        page.mouse.dblclick(*point(page, 0.5, 0.5))
        page.wait_for_function(f"end => {RANGE}[1] === end", arg=whole[1])


def test_curves(opened, tmp_path):
    curve = Curve(MARKUP, [(1, 2), (10, 21), (100, float("nan"))], [(1, 2), (100, 200)])
    write_curves_page(tmp_path / "c.html", MARKUP, [Chart(MARKUP, MARKUP, "seconds", [curve])], [MARKUP])
    with opened(tmp_path / "c.html") as page:
        assert page.locator("h1, li, .xtitle, .legendtext").all_text_contents() == [MARKUP] * 4
        assert (page.locator(".scatterlayer .point").count(), page.locator(".scatterlayer .js-line").count()) == (2, 1)
