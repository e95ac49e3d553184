"""Render each result as one page that needs no script, network or other file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npucore.report import costs, facts, findings, variants
from npucore.report.comparison_table import comparison_lines
from npucore.report.html import plots
from npucore.report.html.charts import charts_of, trade_off
from npucore.report.templates import template
from npucore.results.applications import ModelsReport
from npucore.results.comparison import Report
from npucore.results.diagnosis import Diagnosis
from npucore.results.tuning import Tuning


def render_page(report: Report) -> str:
    """Return the page of `compare`."""
    lines = comparison_lines(report.results)
    charts = {"charts": charts_of(report), "trade_off": trade_off(report)}
    return _render("report", report=report, lines=lines, **charts)


def render_models(report: ModelsReport, pictures: Mapping[str, str]) -> str:
    """Return the page of `compare_models`. `pictures` are data URIs by title."""
    headings = ["", *(row.name for row in report.results)]
    lines = [[title, *cells] for title, cells in comparison_lines(report.results)]
    return _render("models", report=report, pictures=pictures, headings=headings, lines=lines)


def render_diagnosis(diagnosis: Diagnosis) -> str:
    """Return the page of `diagnose`."""
    return _render("diagnosis", diagnosis=diagnosis)


def render_tuning(tuning: Tuning, gates: Mapping[str, Any]) -> str:
    """Return the page of `tune`."""
    return _render("tuning", tuning=tuning, gates=gates)


def _render(page: str, **values: object) -> str:
    helpers = {"facts": facts, "findings": findings, "plots": plots, "variants": variants}
    helpers["costs"] = costs
    return template(Path(__file__).parent, f"{page}.html.j2").render(helpers | values)
