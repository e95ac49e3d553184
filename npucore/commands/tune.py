"""`npucore tune`."""

import math
import time
from dataclasses import replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from npucore.analysis.tuning.search import Search
from npucore.analysis.tuning.trials import Bench
from npucore.analysis.tuning.tuned_config import tuned_config
from npucore.building.output_folder import output_folder
from npucore.building.publish import failed_outcome
from npucore.config.rows.failures import RowError
from npucore.config.rows.resolve import InvalidRow, ResolvedRow
from npucore.config.single import ConfigSource
from npucore.contracts.recipe import Recipe
from npucore.contracts.tuning import TunedRow, Tuning
from npucore.data.dataset import spread
from npucore.evaluation.reference import ReferenceData, split_data
from npucore.project.project import Project, open_project
from npucore.report.html.pages import render_tuning

_CONFIG, _JSON, _PAGE = "tuned.yaml", "tuning.json", "tuning.html"
# A count of hits needs many more samples to settle than a ratio of noise does.
_SEARCHED, _SEARCHED_FOR_COUNTS, _HELD_OUT = 64, 500, 500


def tune(
    config: ConfigSource,
    out: str | PathLike[str],
    *,
    budget: float | None = None,
    progress: bool = False,
) -> Tuning:
    """Find each row's cheapest recipe that passes the gates, and write `tuned.yaml` to `out`.

    After `budget` seconds, no new recipe is tried. Another run goes on from there.
    """
    end = time.monotonic() + (math.inf if budget is None else budget)
    with open_project(config, progress=progress) as project:
        _require_tunable(project)
        dataset, evaluation = split_data(project)
        if len(evaluation) < 2:
            raise project.loaded.fault("evaluation: tune needs two samples at the least. Add more.")
        calibration = project.calibrating(dataset)
        search, held_out = _split(project, len(evaluation))
        truth, rows = ReferenceData(project, evaluation.pick(search + held_out)), []
        first, second = [*range(len(search))], [*range(len(search), len(truth.dataset))]
        with output_folder(Path(out), (), project.progress, [_CONFIG, _JSON, _PAGE]) as folder:
            truth.run_reference()
            for at, job in enumerate(project.jobs):
                folder.forget(job.name)
                now = time.monotonic()
                deadline = now + (end - now) / (len(project.jobs) - at)
                try:
                    if isinstance(job, InvalidRow):
                        raise job.error
                    bench = Bench(
                        project, _ours(job), calibration or None, truth, first, second, deadline
                    )
                    rows.append(Search(bench).run())
                except RowError as error:
                    outcome = failed_outcome(project, job.name, error, folder)
                    rows.append(TunedRow(**job.identity, **outcome))
            tuning = Tuning(
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                model=project.config.model.name,
                search_samples=len(search),
                notes=tuple(project.notes),
                results=tuple(rows),
            )
            recipes = {row.name: row.chosen.recipe for row in rows if row.chosen}
            folder.write_text(_CONFIG, tuned_config(project, recipes))
            folder.write_text(_JSON, tuning.to_json())
            folder.write_text(_PAGE, render_tuning(tuning, project.config.gates.model_dump()))
    return tuning


def _require_tunable(project: Project) -> None:
    config, fault = project.config, project.loaded.fault
    if not config.gates.model_dump(exclude_defaults=True, exclude={"max_latency_ms"}):
        raise fault("gates: tune needs an accuracy to reach. Add one, such as min_sqnr_db: 25.")
    for key in ("calibration", "evaluation"):
        if (spec := getattr(config, key)) is not None and spec.path is None:
            raise fault(
                f"{key}: {_CONFIG} must name its data. Save the samples, and give the path."
            )
    for job in project.jobs:
        if isinstance(job, ResolvedRow) and job.precompiled:
            raise fault(f'row "{job.name}" is precompiled, so it has no recipe to tune. Remove it.')
    project.require_runnable("tune")


def _split(project: Project, count: int) -> tuple[list[int], list[int]]:
    """The even positions for the search, and the odd ones to confirm it."""
    gates = project.config.gates
    counts_hits = gates.max_drop or gates.min_top1_agreement or gates.min_detection_agreement
    searched = _SEARCHED_FOR_COUNTS if counts_hits else _SEARCHED
    return (
        [2 * at for at in spread((count + 1) // 2, searched)],
        [2 * at + 1 for at in spread(count // 2, _HELD_OUT)],
    )


def _ours(job: ResolvedRow) -> ResolvedRow:
    """With no fallback, and with our quantizer, since the vendor's takes no overrides."""
    recipe = job.row.recipe
    recipe = Recipe(precision=recipe.precision) if recipe.quantizer == "vendor" else recipe
    return replace(job, row=replace(job.row, recipe=recipe), allow_cpu_fallback=False)
