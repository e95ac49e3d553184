"""Each result as one page that needs no script, no network and no other file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npucore.contracts.applications import ModelsReport
from npucore.contracts.diagnosis import Diagnosis
from npucore.contracts.results import Report
from npucore.contracts.tuning import Tuning
from npucore.report import facts, findings
from npucore.report.html import plots
from npucore.report.html.charts import charts_of
from npucore.report.templates import template

_FOLDER = Path(__file__).parent


def render_page(report: Report) -> str:
    return template(_FOLDER, "report.html.j2").render(
        report=report,
        facts=facts,
        lines=facts.comparison_lines(report.results),
        charts=charts_of(report),
    )


def render_models(report: ModelsReport, pictures: Mapping[str, str]) -> str:
    return template(_FOLDER, "models.html.j2").render(
        report=report,
        facts=facts,
        pictures=pictures,
        headings=["", *(row.name for row in report.results)],
        lines=[[title, *cells] for title, cells in facts.comparison_lines(report.results)],
    )


def render_diagnosis(diagnosis: Diagnosis) -> str:
    page = template(_FOLDER, "diagnosis.html.j2")
    return page.render(diagnosis=diagnosis, facts=facts, findings=findings, plots=plots)


def render_tuning(tuning: Tuning, gates: Mapping[str, Any]) -> str:
    page = template(_FOLDER, "tuning.html.j2")
    return page.render(tuning=tuning, gates=gates, facts=facts, findings=findings, plots=plots)
