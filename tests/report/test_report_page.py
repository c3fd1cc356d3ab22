"""Uses the report as a person would, in headless Chromium."""

import os
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import tf2xla_py as tx
from oracle import floats
from tf2xla_py import report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, chromium_sandbox=not is_root, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a model's report, and fails the test if the page has an error or asks for anything."""
    page, file, troubles = browser.new_page(offline=True), tmp_path / "report.html", []
    page.on("pageerror", troubles.append)
    page.on("console", troubles.append)
    page.on("request", lambda request: request.url.startswith(file.as_uri()) or troubles.append(request.url))

    def show(graph, output, title="model", feeds=None, profile=False):
        file.write_text(
            report.page(tx.translate(graph, outputs={"y": output}), feeds, title, profile), "utf-8"
        )
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert not troubles


def layers():
    """Four layers of growing width, under a prefix that they all share."""
    g = tx.Graph()
    x = g.placeholder("x", (2, 8), "float32")
    for i in range(1, 5):
        scope = f"StatefulPartitionedCall/net/layer_{i}"
        x = g.op("MatMul", x, floats(8 * i, 8 * i + 8), name=f"{scope}/MatMul")
        x = g.op("Neg", g.op("Tanh", x, name=f"{scope}/Tanh"), name=f"{scope}/Neg")
    return g, x


def click(page, label):
    page.locator(".box", has=page.locator(".label").get_by_text(label, exact=True)).click()


def find(page, query):
    page.fill("#search", query)
    page.press("#search", "Enter")


def section(page, title):
    return page.locator("#details section", has=page.get_by_role("heading", name=title))


def test_scopes_open_and_nodes_show_their_details(show):
    page = show(*layers())
    labels = page.locator(".box .label")
    expect(labels).to_have_text(["x", "layer_1", "layer_2", "layer_3", "layer_4", "y"])
    expect(page.locator("#totals")).to_contain_text("Peak memory")

    click(page, "layer_2")
    expect(labels).to_have_text(["MatMul", "Tanh", "Neg"])
    expect(page.locator(".neighbour")).to_have_text(["layer_1", "layer_3"])
    click(page, "MatMul")
    expect(section(page, "Inputs").locator(".remark")).to_have_text(["float32[2,16]", "float32[16,24]"])
    expect(section(page, "Outputs")).to_contain_text("float32[2,24]")
    expect(section(page, "Attributes")).to_contain_text("transpose_a")
    expect(section(page, "HLO")).to_contain_text("dot(")

    click(page, "Tanh")
    section(page, "Optimized").get_by_role("button", name="layer_2/Neg").click()
    expect(page.locator(".box.chosen .label")).to_have_text("Neg")
    page.go_back()
    expect(page.locator(".box.chosen .label")).to_have_text("Tanh")
    page.locator("#crumbs").get_by_text("Model").click()
    expect(labels).to_have_count(6)


def test_search_and_the_table(show):
    page = show(*layers())
    page.fill("#search", "TANH")
    expect(page.locator("#matches .link")).to_have_count(4)
    find(page, "layer_3 tanh")
    expect(page.locator("#crumbs button")).to_have_text(["Model", "layer_3"])
    expect(page.locator(".box.chosen .label")).to_have_text("Tanh")

    page.click("#table-tab")
    page.fill("#search", "matmul")
    flops, names = page.locator("#rows td:nth-child(5)"), page.locator("#rows .name")
    expect(flops).to_have_text(["5.12 K", "3.07 K", "1.54 K", "512"])
    page.locator("#columns").get_by_text("FLOPs").click()
    expect(flops).to_have_text(["512", "1.54 K", "3.07 K", "5.12 K"])
    page.locator("#columns").get_by_text("Bytes").click()
    expect(names).to_have_text([f"layer_{i}/MatMul" for i in (4, 3, 2, 1)])
    names.first.click()
    expect(section(page, "Outputs")).to_contain_text("float32[2,40]")


def test_a_loop_opens_to_its_body_and_its_condition(show):
    g, cond, body = tx.Graph(), tx.Graph(), tx.Graph()
    (i, _), (j, x) = (
        [f.placeholder("i", (), "int32"), f.placeholder("x", (3,), "float32")] for f in (cond, body)
    )
    _, y = g.op(
        "While",
        [g.constant(0, "int32"), g.placeholder("x", (3,), "float32")],
        cond=g.function("cond", cond, [cond.op("Less", i, 7, name="below")]),
        body=g.function("body", body, [body.op("AddV2", j, 1), body.op("Sin", x, name="wave")]),
        name="loop",
    )
    page = show(g, y)
    click(page, "loop")
    click(page, "wave")
    expect(page.locator("#details .figures")).to_contain_text("FLOPs21")
    expect(page.locator("#details .figures")).to_contain_text("Runs7×")
    click(page, "cond")
    expect(page.locator(".box .label")).to_have_text(["below"])


def test_host_nodes_are_marked_and_strings_stay_text(show):
    g, markup = tx.Graph(), "</script><img src=x>"
    wanted = g.op("Const", value=np.array(markup.encode(), object), dtype="string", name="wanted")
    same = g.op("Equal", g.placeholder("text", (None, 2), "string"), wanted, name="match")
    y = g.op("MatMul", g.op("Cast", same, DstT="float32"), floats(2, 3), name="dense")
    page = show(g, y, feeds=[["a", "b"]] * 5)
    expect(page.locator("#totals")).to_contain_text("Regions1")
    expect(page.locator(".box.host", has_text="match")).to_contain_text("hostmatchEqualbool[5,2]")
    click(page, "dense")
    expect(page.locator("#details .figures")).to_contain_text("Placeregion 0FLOPs60")
    expect(section(page, "HLO")).to_contain_text("dot(")
    find(page, "wanted")
    expect(section(page, "Attributes")).to_contain_text(markup)
    expect(page.locator("img")).to_have_count(0)


def test_names_and_attributes_stay_text(show):
    markup = "</script><img src=x onerror=\"console.log('run')\"><!--<script>"
    names = [markup, "a\"b'c\\d & $title &lt;", "größe/层/🙂", "__proto__", "n0 -> n1 }"]
    g = tx.Graph()
    x = g.placeholder(f"x{markup}", (2,), "float32")
    for name in names:
        x = g.op("Sin", x, name=name)
    page = show(g, g.op("CheckNumerics", x, message=markup, name="check"), title=f"</title>{markup}")
    expect(page.locator("h1")).to_have_text(f"</title>{markup}")
    for name in names:
        find(page, name)
        expect(page.locator("#details .path")).to_have_text(name)
        expect(section(page, "HLO")).to_contain_text("sine(")
    find(page, "check")
    expect(section(page, "Attributes")).to_contain_text(markup)
    page.fill("#search", "")
    page.click("#table-tab")
    expect(page.locator("#rows .name", has_text=markup)).to_have_count(1)
    expect(page.locator("img")).to_have_count(0)


def test_5000_nodes_in_one_scope_never_fill_the_page(show):
    g = tx.Graph()
    x = g.placeholder("x", (2,), "float32")
    for i in range(5000):
        x = g.op("Neg", x, name=f"step_{i}")
    page = show(g, x)

    def elements():
        return page.locator("*").count()

    counts = [elements()]
    page.locator(".box.scope").first.click()
    click(page, "step_3")
    find(page, "step_4321")
    expect(page.locator(".box.chosen .label")).to_have_text("step_4321")
    page.fill("#search", "step")
    expect(page.locator("#matches")).to_contain_text("5,000 nodes")
    counts.append(elements())
    page.click("#table-tab")
    for first in ("step_0", "step_4999"):
        page.locator("#columns").get_by_text("Node").click()
        expect(page.locator("#rows .name").first).to_have_text(first)
    assert max(*counts, elements()) < 5000


def test_a_profile_shows_times_for_nodes_and_kernels(show):
    page = show(*layers(), feeds=floats(2, 8), profile=True)
    expect(page.locator("#totals")).to_contain_text("One call")
    expect(page.locator("#details .kernel summary").first).to_contain_text(re.compile(r"\d [nµm]s · [\d.]+%"))
    page.click("#table-tab")
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Time")
