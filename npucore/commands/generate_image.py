"""Make an image with a diffusion pipeline, for `npucore generate`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError

from npucore.contracts.errors import InputError
from npucore.contracts.settings import explain
from npucore.domains.diffusion.settings import TRANSFORMER, Sampling
from npucore.host.files import naming_in_errors, require_writable
from npucore.host.progress import Progress
from npucore.host.scratch import scratch_folder
from npucore.results.generation import Generation
from npucore.runtime.locate import Locator
from npucore.runtime.pipelines import find_pipeline
from npucore.runtime.workers.client import Workers


def generate_image(
    folder: Path,
    prompt: str,
    output: Path,
    choices: Mapping[str, object],
    locator: Locator,
    progress: bool,
) -> Generation:
    """Write the image as a new PNG file. `choices` replace the pipeline's own sampling."""
    from PIL import Image

    if output.suffix.lower() != ".png" or output.exists() or not output.absolute().parent.is_dir():
        raise InputError(f"{output}: give --output a new .png file, in a folder that exists.")
    require_writable(output.absolute().parent)
    pipeline = find_pipeline(folder, locator)
    try:
        sampling = Sampling.model_validate({**dict(pipeline.sampling), **choices})
    except ValidationError as error:
        raise InputError(explain(error)) from None
    with (
        scratch_folder() as scratch,
        closing(Workers(scratch)) as workers,
        Progress(progress) as bars,
        bars.step("Making the image"),
        pipeline.loaded(workers) as (painter, executions),
    ):
        pixels = painter.paint(prompt, sampling)
    with naming_in_errors(output), output.open("xb") as file:
        Image.fromarray(pixels).save(file, "PNG")
    execution, verdict = executions[TRANSFORMER], pipeline.assessment
    warnings = [warning for one in executions.values() for warning in one.warnings]
    if verdict and verdict.fitness and verdict.is_unfit:
        warnings.append(f"The pipeline is not fit to ship. {verdict.fitness.reason}")
    return Generation(
        bundle=folder,
        image=output,
        executed_on=execution.executed_on,
        processor=execution.processor,
        executor=execution.description,
        warnings=tuple(dict.fromkeys(warnings)),
    )
