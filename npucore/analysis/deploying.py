"""Take a row to a bundle that holds its verdict, for `build` and `compare` alike."""

from collections.abc import Iterator
from contextlib import contextmanager

from npucore.analysis.tuning.auto import RecipeChooser
from npucore.building.builder import Builder
from npucore.building.built_rows import built_row
from npucore.config.gates import LATENCY_GATE
from npucore.config.rows.failures import RowError
from npucore.config.rows.row import InvalidRow, ResolvedRow
from npucore.contracts.assessment import Assessment, Fitness
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import UnavailableError
from npucore.contracts.records import narrowed, updated
from npucore.evaluation.assessing import Assessor, open_assessor, reference_for_build
from npucore.evaluation.verdict.fitness import failed_fitness, unfit_by_cost
from npucore.evaluation.verdict.gates import cost_gates
from npucore.output.folder import OutputFolder
from npucore.output.outcomes import as_failed, outcome_of
from npucore.project.project import Project
from npucore.results.comparison import ComparedRow
from npucore.runtime.sessions import Deployment


class Deployer:
    """Chooses a row's recipe, builds it and scores it. Without an assessor it cannot score."""

    def __init__(self, project: Project, assessor: Assessor | None, *, must_run: bool) -> None:
        """With `must_run`, a row is unavailable if its backend cannot run the bundle here."""
        self._project = project
        self._assessor = assessor
        self._must_run = must_run
        self.chooser = RecipeChooser(project, assessor)
        self.published: dict[str, tuple[ComparedRow, Deployment | None]] = {}
        """The latest result of `publish` for each row, by its name."""

    def publish(
        self, row: ResolvedRow | InvalidRow, out: OutputFolder
    ) -> tuple[ComparedRow, Deployment | None]:
        """Build a row into `out/<name>/`. If that fails, an earlier bundle stays in place."""
        project, folder = self._project, out.path / row.name
        deployment = None

        def work(row: ResolvedRow) -> ComparedRow:
            nonlocal deployment
            row, was_known = self.chooser.resolve_auto(row)
            built = Builder(project, row).build()
            result, error = self._scored(built)
            manifest = updated(built.bundle.manifest, assessment=narrowed(result, Assessment))
            judged = Bundle(built.bundle.path, manifest)
            out.write_bundle(row.name, judged, row.plugins.backend.derived_files)
            deployment = Deployment(row, Bundle(folder.absolute(), manifest))
            if error is not None:
                unscored = ComparedRow(**dict(built_row(built)))
                result = as_failed(unscored, error, project.workers, out)
            return updated(result, bundle=row.name, cached=was_known and built.was_cached)

        result = outcome_of(project, row, ComparedRow, work, out)
        if result.status != "ok":
            result = updated(result, fitness=failed_fitness(result))
        if deployment is None and folder.exists():
            project.notes.append(f"{folder} is from an earlier run, and was left as it was.")
        self.published[row.name] = result, deployment
        return result, deployment

    def _scored(self, deployment: Deployment) -> tuple[ComparedRow, RowError | None]:
        """Return the row with the verdict that its bundle keeps, and the error that fails it."""
        row = ComparedRow(**dict(built_row(deployment)))
        if self._assessor is None:
            limits = self._project.config.gates.model_copy(update={LATENCY_GATE: None})
            gates = cost_gates(limits, row, None)
            return updated(
                row, gates=gates, fitness=unfit_by_cost(gates, None) or self._unscored()
            ), None
        try:
            evaluated = self._assessor.assess(deployment)
        except RowError as error:
            if error.is_unavailable:
                reason = "Nothing on this machine runs it, so it has not been scored."
                fitness = Fitness(verdict="doubtful", reason=reason, next_step=_sentence(error))
                return updated(row, fitness=fitness), error if self._must_run else None
            reason = "It fails on the evaluation samples."
            fitness = Fitness(verdict="unfit", reason=reason, next_step=_sentence(error))
            return updated(row, fitness=fitness), error
        row = updated(evaluated.row, **deployment.row.identity, auto=deployment.row.choice)
        if self._must_run and evaluated.unavailable is not None:
            return row, RowError("run", UnavailableError(evaluated.unavailable))
        return row, None

    def _unscored(self) -> Fitness:
        if self._project.is_runnable:
            reason = "The config has no samples, so it has not been scored."
            step = "Set evaluation, and build again."
        else:
            reason = "ONNX Runtime lacks its custom operators, so it has not been scored."
            step = "Define each as an ONNX function in the model, and build again."
        return Fitness(verdict="doubtful", reason=reason, next_step=step)


@contextmanager
def deployer_for_build(project: Project) -> Iterator[Deployer]:
    """Yield a deployer that scores on the best samples that there are, and times nothing."""
    reference = reference_for_build(project)
    if reference is None:
        yield Deployer(project, None, must_run=False)
        return
    with open_assessor(project, reference, is_timing=False) as assessor:
        yield Deployer(project, assessor, must_run=False)


def _sentence(error: RowError) -> str:
    return str(error)[:1].upper() + str(error)[1:]
