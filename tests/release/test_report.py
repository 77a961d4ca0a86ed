"""report.html in Chromium, which has no network here."""

import json

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from support.simulator import BASELINE, HINT, OTHER, PLAN, Simulator, read_zip, sha256, write_folder

pytestmark = pytest.mark.needs("chromium", "unshare")

MARKUP = "<img src=x onerror=alert(1)><script>alert(1)<\\script> ![a](http://x) \"' \x1b[31m"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    offline = tmp_path_factory.mktemp("browser") / "chromium"
    offline.write_text('#!/bin/sh\nexec unshare --map-root-user --net chromium "$@"\n')
    offline.chmod(0o755)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=offline)


@pytest.fixture
def opened(browser, key, tmp_path):
    """Opens a run's report, and afterwards insists that it asked for nothing else."""
    page, requests, complaints = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def open_report(simulator, width=1280, height=800):
        files = read_zip(simulator.rerun(key, tmp_path / "x.zip"))
        page.set_viewport_size({"width": width, "height": height})
        page.goto((write_folder(files, tmp_path / "bundle") / "report.html").as_uri())
        assert requests == [page.url] and complaints == []
        return page

    yield open_report
    page.close()


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 844)], ids=["desktop", "phone"])
def test_it_opens_on_the_claim_the_warning_and_the_matrix(opened, width, height):
    page = opened(Simulator(), width, height)
    for part in (
        page.get_by_text("Release 1.0 drops optimizer hints"),
        page.get_by_text("proves nothing until the bundle is verified"),
        page.locator(".matrix"),
        page.locator(".shown pre").first,
    ):
        box = part.bounding_box()
        assert box["y"] + box["height"] <= height and box["x"] + box["width"] <= width
    assert page.locator(".shown pre").all_text_contents() == [
        "hint\nfailed\nend\n",
        "hint\npassed\nend\n",
    ]
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_check_on_one_python_stands_in_that_column(opened):
    page = opened(Simulator(plan=PLAN.replace("show =", 'python = "3.12"\nshow =')))
    heading = page.get_by_role("columnheader", name="Python 3.12").bounding_box()
    assert page.locator(".matrix a").first.bounding_box()["x"] == pytest.approx(heading["x"])


def test_a_cell_leads_to_its_tests_digests_and_outputs(opened, tmp_path):
    page = opened(Simulator())
    page.locator(".matrix a").first.click()
    cell = page.locator("section:target")
    for words in (HINT, "Stripping comments also drops hints.", "hint was dropped"):
        assert cell.get_by_text(words).is_visible()
    cell.get_by_text("Digests and run record").click()
    verdict = sha256((tmp_path / "bundle" / BASELINE / "verdict.json").read_bytes())
    assert cell.get_by_text(verdict).is_visible()

    for link in page.evaluate("[...document.links].map(each => each.getAttribute('href'))"):
        if link.startswith("#"):
            assert page.evaluate("id => !!document.getElementById(id)", link[1:]), link
        else:
            assert (tmp_path / "bundle" / link).is_file(), link

    cell.get_by_text("Outputs (1)").click()
    cell.get_by_role("link", name="table.txt").click()
    assert page.inner_text("body").split() == ["hint", "failed", "end"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_passes_declared_failures_surprises_and_errors_all_look_different(opened, scheme):
    plan = PLAN + '[snapshots.crash]\npath = "."\n'
    page = opened(Simulator(plan=plan, tests={"mutant": {HINT: "passed"}}, errors={"crash": "x"}))
    page.emulate_media(color_scheme=scheme)
    script = """cells => cells.map(cell => [
        getComputedStyle(cell).backgroundColor, getComputedStyle(cell, '::before').content
    ])"""
    colours, signs = zip(*page.locator(".matrix a").evaluate_all(script), strict=True)
    assert len(set(colours)) == len(set(signs)) == 4
    assert "4 of 8 cells as declared" in page.inner_text("header")


def test_a_bundles_text_stays_text(opened, tmp_path):
    quoted, name = json.dumps(MARKUP), "<b>#?%41|"
    plan = PLAN.replace('"Release', quoted[:-1]).replace('"Stripping', quoted[:-1])
    simulator = Simulator(
        plan=plan.replace("checks.hints", f'checks."{name}"'),
        tests={"baseline": {HINT: "failed", MARKUP: "failed"}},
        messages={"baseline": {MARKUP: MARKUP}},
        outputs={"baseline": {"table.txt": MARKUP.encode()}},
    )
    page = opened(simulator)
    assert page.locator("img, script, b").count() == 0
    shown = MARKUP.replace("\x1b", "\\x1b")
    for place in (".claim", ".shown pre", "#cell-1 li code", "#cell-1 li p", "#cell-1 .message"):
        assert any(shown in text for text in page.locator(place).all_text_contents()), place
    page.locator(".shown a").first.click()
    assert "<img" in page.inner_text("body")

    readme = (tmp_path / "bundle/README.md").read_text()
    page.set_content(MarkdownIt().enable("table").render(readme))
    assert page.locator("img, script, b, a").count() == 0
    assert shown in page.inner_text("body") and page.locator("td").first.inner_text() == name


def test_a_large_run_gives_a_small_page_that_still_shows_the_surprise(opened, tmp_path):
    tests = {f"test_{number}": "passed" for number in range(5000)} | {OTHER: "failed"}
    outputs = {"table.txt": b"x" * 2**20}
    page = opened(Simulator(tests={"candidate": tests}, outputs={"candidate": outputs}))
    assert page.locator("#cell-3").get_by_text(OTHER).is_visible()
    assert "4800 more are in" in page.text_content("#cell-3")
    assert (tmp_path / "bundle/report.html").stat().st_size < 200_000
