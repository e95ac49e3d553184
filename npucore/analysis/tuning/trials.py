"""Tries recipes for one row in our simulation. Results are cached, so a stopped search resumes."""

import json
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from npucore.analysis.diagnosis.noise_analysis import NoiseAnalysis, quantize_for_study, runner
from npucore.analysis.tuning.promotions import bit_operations, promotion_order
from npucore.building.builder import Builder
from npucore.building.compile import estimate_of
from npucore.config.rows.failures import at_stage
from npucore.config.rows.resolve import ResolvedRow
from npucore.contracts.artifacts import Model, Quantized
from npucore.contracts.errors import BackendError
from npucore.contracts.precision import Precision
from npucore.contracts.recipe import Recipe
from npucore.contracts.results import ComparedRow
from npucore.contracts.tuning import Trial
from npucore.data.dataset import spread
from npucore.evaluation.evaluate import evaluate
from npucore.evaluation.gates import apply_gates
from npucore.evaluation.reference import ReferenceData
from npucore.evaluation.scoring import score
from npucore.graph.files import load_model
from npucore.host.digests import digest
from npucore.project.calibration import CachedCalibration
from npucore.project.project import Project

_ATTRIBUTED = 8
_ON_SIMULATOR = 16


class OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class Bench:
    project: Project
    job: ResolvedRow
    calibration: CachedCalibration | None
    truth: ReferenceData
    search: Sequence[int]
    held_out: Sequence[int]
    deadline: float

    def trial(self, title: str, kind: Any, recipe: Recipe) -> Trial:
        """Raises OutOfTimeError in place of any new trial but the first."""
        found = self._simulated(title, recipe, self.search, is_urgent=kind == "start")
        return Trial(
            title=title,
            kind=kind,
            recipe=recipe,
            metrics=found["row"]["metrics"],
            passed=bool(found["row"]["metrics"]) and not self._missed(found["row"]),
            bit_operations=found["bit_operations"],
        )

    def holds_up(self, trial: Trial) -> bool:
        """Whether it also passes in simulation on all the held-out samples."""
        title = f"{trial.title}, held out"
        return not self._missed(self._simulated(title, trial.recipe, self.held_out)["row"])

    def priced(self, trial: Trial) -> Trial:
        def work(folder: Path) -> object:
            quantized = self._quantize(trial.recipe, folder)
            with self.project.workers.take(self._with(trial.recipe)) as worker:
                estimate = estimate_of(worker, quantized)[0]
            return estimate and estimate.model_dump(mode="json")

        estimate = self._cached(f"pricing {trial.title}", "price", trial.recipe, work)
        return Trial.model_validate(dict(trial) | {"estimate": estimate})

    def promotions(self, recipe: Recipe, finer: Precision) -> list[list[str]]:
        def work(folder: Path) -> object:
            job = self._with(recipe)
            quantized = quantize_for_study(job, self._model, self.calibration, folder)
            chosen = [self.search[at] for at in spread(len(self.search), _ATTRIBUTED)]
            samples = [next(iter(self.truth.dataset.pick([at]))) for at in chosen]
            blames = NoiseAnalysis(job, self._model, quantized).blames(samples)
            return promotion_order(blames, recipe.precision, finer, self.project.model.nodes)

        steps: list[list[str]] = self._cached(
            "ranking the layers", [finer], recipe, work, is_urgent=False
        )
        return steps

    def confirm(self, trial: Trial) -> ComparedRow:
        """On the real backend, with no fallback, and on samples that the search never saw."""
        job = self._with(trial.recipe)
        bundle = Builder(self.project, job).build(self.calibration).bundle
        with at_stage("run"):
            fields = evaluate(self.project, job, bundle, self.truth, self.held_out, _ON_SIMULATOR)
        manifest = bundle.manifest
        row = ComparedRow(
            **job.identity,
            **fields,
            precision=next(iter(manifest.precisions), None),
            precisions=manifest.precisions,
            placement=manifest.compiled.placement,
        )
        return row.model_copy(update={"gates": apply_gates(self.project.config.gates, row)})

    @cached_property
    def _model(self) -> Model:
        return Builder(self.project, self.job).converted().whole

    def _with(self, recipe: Recipe) -> ResolvedRow:
        return replace(self.job, row=replace(self.job.row, recipe=recipe))

    def _quantize(self, recipe: Recipe, folder: Path) -> Quantized:
        quantizer = self.job.plugins.quantizer(self._with(recipe).row)
        return quantizer.quantize(self._model, self.calibration, folder)

    def _simulated(
        self, title: str, recipe: Recipe, positions: Sequence[int], *, is_urgent: bool = True
    ) -> Any:
        def work(folder: Path) -> object:
            quantized = self._quantize(recipe, folder)
            if quantized.simulation is None:
                raise BackendError("its quantizer gives no simulation to search on.")
            run, boundary = runner(quantized.simulation), (self._model.inputs, self._model.outputs)
            try:
                pipeline = self.project.pipeline
                fields = score(
                    lambda s: map(run, s), self.truth, positions, pipeline, boundary
                ).fields
            except BackendError:  # It overflows, which is one way for a recipe to fail.
                fields = {}
            row = ComparedRow(**self.job.identity, **fields)
            return {
                "row": row.model_dump(mode="json", include={"metrics", "drops"}),
                "bit_operations": bit_operations(
                    load_model(quantized.source).graph, quantized.plan
                ),
            }

        return self._cached(f"trying {title}", list(positions), recipe, work, is_urgent=is_urgent)

    def _missed(self, scores: dict[str, Any]) -> bool:
        """Latency is judged later, since a simulation has none."""
        gates = self.project.config.gates.model_copy(update={"max_latency_ms": None})
        results = apply_gates(gates, ComparedRow(**self.job.identity, **scores))
        return not all(result.passed for result in results)

    def _cached(
        self,
        title: str,
        what: object,
        recipe: Recipe,
        work: Callable[[Path], object],
        *,
        is_urgent: bool = True,
    ) -> Any:
        project = self.project

        def produce(folder: Path) -> None:
            if not is_urgent and time.monotonic() >= self.deadline:
                raise OutOfTimeError
            with (
                project.progress.step(f"{self.job.name}: {title}"),
                tempfile.TemporaryDirectory(dir=project.scratch) as scratch,
                at_stage("quantize"),
            ):
                (folder / "result.json").write_text(json.dumps(work(Path(scratch))))

        data = [
            self.calibration and self.calibration.dataset.digest,
            self.truth.digest,
            self.search,
        ]
        key = digest(Builder(project, self._with(recipe)).key, data, what)
        return json.loads(
            (project.cache.fetch("trial", key, produce).path / "result.json").read_text()
        )
