"""The report in a real headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import flexure
from flexure.report.charts import fit_scale
from tests.simulator import Simulated, parcel_rows

MARKUP = "</pre></details><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("FLEXURE_REQUIRE_REAL") else pytest.skip)("no Chromium")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    rows = [row | {"question": f"{row['question']} {MARKUP}"} for row in parcel_rows(60)]
    model = Simulated(
        lambda seen: 0.5 if seen.is_uppercase or seen.size > 3 else 1, lambda seen: 40
    )
    model.name = f"simulated {MARKUP}"
    options = {"probes": "uppercase,compose,templates", "sizes": "3,6", "screen": 0}
    return flexure.audit(rows, model, out=tmp_path_factory.mktemp("run"), quiet=True, **options)


@pytest.fixture
def page(browser, audit):
    page, problems = browser.new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda request: request.url.endswith("report.html") or problems.append(request)
    )
    page.goto((audit.folder / "report.html").as_uri())
    yield page
    page.close()
    assert not problems


def test_it_opens_with_the_finding_and_keeps_text_as_text(page):
    assert "fragile under 2 of 8" in page.inner_text(".finding")
    assert page.inner_text("main > pre").startswith("flexure harden")
    assert MARKUP in page.inner_text("h1")
    assert (page.evaluate("window.ran"), page.locator("img").count()) == (None, 0)


def test_each_framing_is_drawn_with_its_interval(page):
    chart = page.locator("figure", has_text="Accuracy by framing")
    assert chart.locator(".whisker").count() == 6
    assert {"baseline", "bare", "trick"} <= set(chart.locator("svg text").all_text_contents())


def test_the_explorer_filters_searches_and_folds(page, audit):
    shown = page.locator(".flip:visible")
    assert shown.count() == 20
    page.select_option("[name=condition]", "uppercase")
    page.click("#more")
    assert shown.count() == audit["uppercase"]["counts"]["wrong"]
    number = shown.last.locator("pre").first.text_content().partition("Parcel ")[2][:5]
    page.fill("[name=search]", f"parcel {number}")
    assert shown.count() == 1
    shown.locator("summary").first.click()
    assert "PARCEL" in shown.locator("mark").first.inner_text()
    assert not shown.get_by_text("hmm").first.is_visible()


def test_it_fits_a_phone_and_follows_dark_and_print(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    paper = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) != light
    page.emulate_media(media="print")
    assert (page.evaluate(paper), page.is_visible(".filters")) == (light, False)


def test_it_works_in_a_notebooks_frame(browser, audit):
    page = browser.new_page()
    page.set_content(audit._repr_html_())
    assert "shown" in page.frame_locator("iframe").locator("output").inner_text()


@pytest.mark.parametrize(
    ("values", "unit", "labels"),
    [
        ((1, 3, 6, 19, 20), "size", "1 3 6 19"),
        ((0.97, 1), "log", "0.9 1 1.1"),
        ((0.1, 1), "log", "0.1 0.2 0.5 1"),
    ],
)
def test_axes_are_labelled_where_the_points_are(values, unit, labels):
    assert [label for _, label in fit_scale(values, unit).ticks] == labels.split()


def test_long_replies_are_sampled_to_keep_it_small(workspace):
    honest = Simulated(lambda seen: not seen.is_uppercase)

    def model(prompt):
        return f"<think>{'<&> ' * 3000}</think>{'é< ' * 2000}\n{honest.reply_to([prompt]).text}"

    folder = flexure.audit(parcel_rows(300), model, probes="uppercase", quiet=True).folder
    assert (folder / "report.html").stat().st_size < 5_000_000
    assert " of 300 under uppercase" in (folder / "report.html").read_text()
    assert len((folder / "outcomes.csv").read_text().splitlines()) == 1 + 600
