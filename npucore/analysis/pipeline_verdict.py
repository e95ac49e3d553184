"""Judge a diffusion pipeline by its images, and raise its `auto` models until it passes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from npucore.analysis.deploying import Deployer
from npucore.analysis.tuning.raising import raised
from npucore.config.gates import Gates
from npucore.config.rows.row import ResolvedRow
from npucore.contracts.assessment import Assessment, Fitness
from npucore.contracts.errors import BackendError, counted, listed
from npucore.domains.diffusion.settings import DEPLOYED, TRANSFORMER
from npucore.domains.diffusion.stored import PIPELINE, StoredPipeline
from npucore.evaluation.scoring import Scores
from npucore.evaluation.verdict.gates import accuracy_gates
from npucore.metrics.fidelity import sqnr_db
from npucore.metrics.images import as_planes, ssim
from npucore.output.earlier_runs import remove_if_ours
from npucore.output.folder import OutputFolder
from npucore.project.diffusion import IMAGE_GATES, FloatPipeline
from npucore.project.opening import Projects
from npucore.results.comparison import ComparedRow
from npucore.runtime.pipelines import DeployedPipeline, bundle_digest
from npucore.runtime.sessions import Deployment

DEFAULT_GATES = Gates(min_psnr_db=25)
_BRIGHTEST = 255


def judge_pipeline(
    projects: Projects, each: Iterable[Deployer], out: OutputFolder
) -> Assessment | None:
    """Return the verdict on the images, if the config is a pipeline's, and write its file.

    `each` has the deployer that published each model, and may have to do so again.
    """
    pipeline = projects.pipeline
    if pipeline is None:
        return None
    deployers = {name: deployer for deployer in each for name in deployer.published}
    remove_if_ours(out.path / PIPELINE)
    while True:
        published = {name: deployer.published[name] for name, deployer in deployers.items()}
        if failed := [name for name, (row, _) in published.items() if row.status != "ok"]:
            projects.run_notes.append(f"No image was made, since {listed(failed)} did not run.")
            return None
        results = {name: result for name, (result, _) in published.items()}
        deployments = {name: one for name, (_, one) in published.items() if one is not None}
        with projects.progress.step("Scoring the images"):
            verdict = _assessed(projects, pipeline, results, deployments)
        finer = _finer_row(results, deployments) if verdict.is_unfit else None
        if finer is None:
            break
        note = f"{finer.name} was raised to {finer.recipe.precision}, for the images' sake."
        projects.run_notes.append(note)
        deployers[finer.name].publish(finer, out)
    bundles = {name: bundle_digest(one.bundle) for name, one in deployments.items()}
    stored = StoredPipeline(
        sampling=pipeline.sampling, assessment=verdict, bundles=bundles, host=pipeline.host
    )
    out.write_text(PIPELINE, stored.to_json())
    return verdict


def _assessed(
    projects: Projects,
    pipeline: FloatPipeline,
    results: Mapping[str, ComparedRow],
    deployments: Mapping[str, Deployment],
) -> Assessment:
    calibration, held_out = pipeline.prompts
    prompts = held_out or calibration
    if not prompts or any(result.executed_on is None for result in results.values()):
        reason = "Its images have not been scored."
        step = "Set evaluation to a file of prompts, and build where the models can run."
        return Assessment(fitness=Fitness(verdict="doubtful", reason=reason, next_step=step))
    as_scored = {
        name: replace(one, row=replace(one.row, execute_on=results[name].executed_on))
        for name, one in deployments.items()
    }
    noise, similarity = [], []
    with DeployedPipeline(pipeline.host, as_scored).loaded(projects.each[0].workers) as (
        painter,
        executions,
    ):
        for prompt in prompts:
            wanted = pipeline.image(prompt).astype(np.float64)
            try:
                image = painter.paint(prompt, pipeline.sampling_for(prompt))
            except BackendError as error:
                reason, step = "It fails to make an image.", f"See why: {error}"
                return Assessment(fitness=Fitness(verdict="unfit", reason=reason, next_step=step))
            noise.append(np.square(wanted - image).mean())
            similarity.append(ssim(as_planes(wanted), as_planes(image), _BRIGHTEST))
    metrics = {
        "psnr_db": sqnr_db(_BRIGHTEST**2, float(np.mean(noise))),
        "ssim": float(np.mean(similarity)),
    }
    given = pipeline.config.gates.model_dump(include=IMAGE_GATES, exclude_none=True)
    scores = Scores(samples=len(prompts), metrics=metrics, outputs={})
    gates = accuracy_gates(Gates(**given) if given else DEFAULT_GATES, scores)
    execution = executions[TRANSFORMER]
    figures = (
        f"On {counted(len(prompts), 'prompt')}, its images from {execution.description} have a "
        f"PSNR of {metrics['psnr_db']:.1f} dB and an SSIM of {metrics['ssim']:.3f} against float's."
    )
    if misses := [gate.describe_miss() for gate in gates if not gate.passed]:
        step = f"The {misses[0]} Raise the noisiest model in diffusion.precisions."
        fitness = Fitness(verdict="unfit", reason=figures, next_step=step)
    elif held_out:
        fitness = Fitness(verdict="fit", reason=figures, next_step="Make an image with `generate`.")
    else:
        step = "That prompt also calibrated it: set evaluation to others."
        fitness = Fitness(verdict="doubtful", reason=figures, next_step=step)
    return Assessment(
        fitness=fitness,
        executed_on=execution.executed_on,
        processor=execution.processor,
        executor=execution.description,
        samples=len(prompts),
        metrics=metrics,
        gates=tuple(gates),
    )


def _finer_row(
    results: Mapping[str, ComparedRow], deployments: Mapping[str, Deployment]
) -> ResolvedRow | None:
    """Return the noisiest model that `auto` may change, at its next precision."""
    for name in sorted(DEPLOYED, key=lambda name: results[name].metrics.get("sqnr_db", 0.0)):
        row = deployments[name].row
        for precision in row.rules.finer_precisions(row.recipe.precision) if row.choice else ():
            recipe = raised(row.recipe, precision, row.rules, keeps_overrides=False)
            choice = row.choice and row.choice.model_copy(update={"recipe": str(precision)})
            return replace(row, recipe=recipe, is_auto=False, choice=choice)
    return None
