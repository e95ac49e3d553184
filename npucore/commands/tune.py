"""Implement `npucore tune`."""

import math
import time
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from npucore.analysis.tuning.auto import at_first_accepted_precision
from npucore.analysis.tuning.effort import THOROUGH, TuningData
from npucore.analysis.tuning.search import Search
from npucore.analysis.tuning.trials import TrialRunner
from npucore.analysis.tuning.tuned_config import tuned_config
from npucore.config.loading import ConfigSource
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.errors import InputError
from npucore.contracts.records import timestamp
from npucore.evaluation.assessing import open_assessor
from npucore.evaluation.reference import ReferenceData
from npucore.output.folder import OutputFolder, output_folder
from npucore.output.outcomes import for_each_row
from npucore.project.opening import open_projects
from npucore.project.project import Project
from npucore.report.html.pages import render_tuning
from npucore.results.tuning import TunedRow, Tuning

_CONFIG, _JSON, _PAGE = "tuned.yaml", "tuning.json", "tuning.html"


def tune(
    config: ConfigSource,
    out: str | PathLike[str],
    *,
    budget: float | None = None,
    progress: bool = False,
) -> Tuning:
    """Find each row's cheapest recipe that is fit to ship, and write `tuned.yaml` to `out`.

    After `budget` seconds no new recipe is tried, and another call goes on from there.
    """
    end = time.monotonic() + (math.inf if budget is None else budget)
    with open_projects(config, progress=progress) as projects:
        projects.require_rows()
        if projects.pipeline is not None:
            raise InputError(
                f"{projects.file.title}: `tune` writes one recipe, and a pipeline's models need "
                "one each. Leave the precision on auto, which searches for those."
            )
        data = {}
        for project in projects:
            _require_tunable(project)
            data[project] = TuningData(ReferenceData(project, project.evaluation()), THOROUGH)

        def deadline_of(row: ResolvedRow) -> float:
            now = time.monotonic()
            return now + (end - now) / (len(projects.rows) - projects.rows.index(row))

        with output_folder(Path(out), projects, files=[_CONFIG, _JSON, _PAGE]) as folder:
            results = {p: _tune_rows(p, own, deadline_of, folder) for p, own in data.items()}
            folder.write_text(_CONFIG, tuned_config(projects.file, results))
            tuning = Tuning(
                created=timestamp(),
                model=projects.title,
                search_samples=min(len(own.search) for own in data.values()),
                notes=projects.notes,
                results=tuple(row for rows in results.values() for row in rows),
            )
            first, *others = (project.config.gates for project in projects)
            gates = first.model_dump() if all(own == first for own in others) else {}
            folder.write_text(_JSON, tuning.to_json())
            folder.write_text(_PAGE, render_tuning(tuning, gates))
    return tuning


def _tune_rows(
    project: Project,
    data: TuningData,
    deadline_of: Callable[[ResolvedRow], float],
    folder: OutputFolder,
) -> list[TunedRow]:
    def tune_row(row: ResolvedRow) -> TunedRow:
        deadline = deadline_of(row)
        row = at_first_accepted_precision(project, row)
        return Search(TrialRunner(project, row, data, assessor, deadline)).run()

    with open_assessor(project, data.reference, is_timing=True) as assessor:
        data.reference.run_for_search()
        results = for_each_row(project, TunedRow, tune_row, folder)
        project.notes += [fault.text for fault in assessor.evaluator.data_faults]
    return results


def _require_tunable(project: Project) -> None:
    config, fault = project.config, project.loaded.fault
    for key, spec in (("calibration", config.calibration), ("evaluation", config.evaluation)):
        if spec is not None and spec.path is None:
            raise fault(f"{key}: {_CONFIG} must name its data. Save the samples and give the path.")
    for row in project.valid_rows:
        if row.precompiled:
            raise fault(f'row "{row.name}" is precompiled, so it has no recipe to tune. Remove it.')
    project.require_runnable("tune")
    project.calibration()
    if len(project.evaluation()) < 2:
        raise fault("evaluation: tune needs two samples at the least. Add more.")
