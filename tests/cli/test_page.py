import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import npucore
from npucore.report.html.charts import charts_of, trade_off
from support.models import small_cnn
from support.workspace import skip_unless

HOSTILE = '<img src="x" onerror="document.title=1">'


@pytest.mark.usefixtures("faulty_plugins")
def test_the_page_stands_alone_and_draws_the_reports_figures(workspace):
    skip_unless(chromium := shutil.which("chromium"), "needs chromium on PATH")
    model = small_cnn()
    model.graph.output[0].name = model.graph.node[-1].output[0] = HOSTILE
    np.save(workspace.path / "labels.npy", np.arange(12) % 10)
    coarse = {"backend": "faulty", "quantization": {"precision": "w4a8"}}
    evaluation = {"path": "evaluation.npz", "labels": "labels.npy"}
    config = workspace.use(model).config("ort", coarse, "missing", evaluation=evaluation)
    first, second, _ = npucore.compare(config, workspace.out).results

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := (workspace.out / "report.html").as_uri())

        assert requests == [address]
        text = page.inner_text("body")
        assert HOSTILE in text
        assert "Get it from Acme" in text
        assert page.locator("figure").count() == 4
        bars = page.locator("figure").first.locator("rect").all()
        widths = [bar.evaluate("bar => bar.getBBox().width") for bar in bars]
        ratio = second.metrics["sqnr_db"] / first.metrics["sqnr_db"]
        assert widths[1] / widths[0] == pytest.approx(ratio, rel=0.01)
        assert "hatch" in bars[1].evaluate("bar => getComputedStyle(bar).fill")
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.slow
def test_the_trade_off_starts_with_the_best_row_and_one_sample_is_singular(workspace):
    coarse = {"name": "coarse", "backend": "ort", "samples": 1}
    fine = coarse | {"name": "fine", "quantization": {"precision": "w8a16"}}
    report = npucore.compare(workspace.config(coarse, fine), workspace.out)
    assert [mark.row for mark, _ in trade_off(report).points] == ["fine", "coarse"]
    assert all(mark.source.endswith(", 1 sample") for mark in charts_of(report)[0].marks)
