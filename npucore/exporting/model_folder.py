"""This module fills the `model` folder of an export: a build for each bundle, and runtime.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from npucore.building.output_folder import with_log
from npucore.contracts.bundle import Manifest
from npucore.contracts.errors import InputError
from npucore.contracts.operators import Size
from npucore.contracts.records import updated
from npucore.exporting.description import RUNTIME_JSON, Build, Chip, RuntimeDescription, Stage
from npucore.exporting.network import by_backend, export_network, for_cpu
from npucore.exporting.postprocessing import plan_postprocessing
from npucore.exporting.preprocessing import plan_preprocessing
from npucore.exporting.stages import StageWriter, shipped
from npucore.host.digests import index_folder
from npucore.runtime.open import feed_of
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import Workers

_TILING = "The application cuts the tiles, and merges their detections."
_FALLBACK_FOLDER = Path("cpu-fallback")


@dataclass(frozen=True)
class ModelFolder:
    """A model folder has been written, and is as `description` says."""

    description: RuntimeDescription
    steps: tuple[str, ...]
    """The steps that went along."""
    warnings: tuple[str, ...]


def write_model_folder(
    deployments: Sequence[Deployment],
    root: Path,
    workers: Workers,
    *,
    frame_size: Size | None,
    cpu_fallback: bool,
) -> ModelFolder:
    """Export the bundles into the empty folder `root`. Several get a sub-folder each."""
    builds: list[Build] = []
    warnings: list[str] = []
    known_chips: dict[str, tuple[int, ...]] = {}
    steps = [_Steps(deployment.bundle.manifest, frame_size) for deployment in deployments]
    for deployment, around in zip(deployments, steps, strict=True):
        row, bundle = deployment.row, deployment.bundle
        subfolder = Path(bundle.path.name if len(deployments) > 1 else "")
        with with_log(bundle.path, workers.log_of(row.name)), workers.take(row) as worker:
            network = export_network(bundle, partial(by_backend, worker), root, subfolder)
        builds.append(around.build(row.target, network.stage, root, subfolder))
        warnings += network.warnings
        known_chips |= network.chips
    _require_one_interface(deployments, builds)
    if cpu_fallback:
        builds.append(_fallback(deployments[0], steps[0], builds[0], root))
    description = RuntimeDescription(
        backend=deployments[0].row.backend,
        builds=tuple(builds),
        chips=_chips(deployments, known_chips),
        steps_left=steps[0].left,
    )
    description.write(root / RUNTIME_JSON)
    return ModelFolder(description, steps[0].going, tuple(dict.fromkeys(warnings)))


class _Steps:
    """These are the steps around one bundle's network."""

    def __init__(self, manifest: Manifest, frame_size: Size | None) -> None:
        feed = feed_of(manifest)
        pipeline = feed.pipeline
        names = manifest.result_names or [spec.name for spec in manifest.outputs]
        outputs = [updated(s, name=name) for s, name in zip(manifest.outputs, names, strict=True)]
        self._ahead = plan_preprocessing(feed, frame_size)
        self._behind = plan_postprocessing(pipeline, outputs, self._ahead)
        tiling = {"tiling": _TILING} if pipeline.tiling else {}
        self.left = {**tiling, **self._ahead.left, **self._behind.left}
        labels = (*pipeline.preprocess, *pipeline.postprocess)
        self.going = tuple(label for label in labels if label not in self.left)

    def build(self, target: str | None, network: Stage, root: Path, subfolder: Path) -> Build:
        """Write the steps' graphs beside the network, and return the whole build."""
        ahead, behind = self._ahead, self._behind
        inputs = [updated(tensor, layout=ahead.bundle_layout) for tensor in network.inputs]
        stages = [updated(network, inputs=inputs)]
        if ahead.frame is not None and ahead.model is not None:
            writer = StageWriter("preprocess", [ahead.frame], root, subfolder)
            writer.add_graph(ahead.model, "preprocess", [inputs[0].name])
            stages.insert(0, writer.finish(inputs))
        if behind.graphs:
            writer = StageWriter("postprocess", network.outputs, root, subfolder)
            for graph in behind.graphs:
                writer.add_graph(graph.model, graph.stem, graph.results)
            stages.append(writer.finish([shipped(spec) for spec in behind.results]))
        files = index_folder(root / subfolder)
        paths = {(subfolder / name).as_posix(): entry for name, entry in files.items()}
        return Build(target=target, stages=tuple(stages), files=paths)


def _require_one_interface(deployments: Sequence[Deployment], builds: Sequence[Build]) -> None:
    """Raise InputError unless one application can use every build in the same way."""

    def interface(build: Build) -> list[tuple[str, str, object]]:
        tensors = (*build.stages[0].inputs, *build.stages[-1].outputs)
        return [(tensor.name, tensor.dtype, tensor.shape) for tensor in tensors]

    for deployment, build in zip(deployments, builds, strict=True):
        if interface(build) != interface(builds[0]):
            raise InputError(
                f"{deployment.bundle.path} has other inputs or outputs than "
                f"{deployments[0].bundle.path}. Build them alike, or export each by itself."
            )


def _fallback(deployment: Deployment, steps: _Steps, main: Build, root: Path) -> Build:
    bundle = deployment.bundle
    if bundle.manifest.compiled.processor == "cpu" and main.vendor_runtime is None:
        raise InputError(f"{bundle.path}: runs on the CPU anyway. Leave out --cpu-fallback.")
    (like,) = (stage for stage in main.stages if stage.name == "network")
    network = export_network(bundle, for_cpu, root, _FALLBACK_FOLDER, like)
    return updated(steps.build(None, network.stage, root, _FALLBACK_FOLDER), is_cpu_fallback=True)


def _chips(
    deployments: Sequence[Deployment], known: Mapping[str, tuple[int, ...]]
) -> tuple[Chip, ...]:
    """Return each chip with the build that `npucore run` would pick for it."""
    row = deployments[0].row
    built = [deployment.row.target for deployment in deployments if deployment.row.target]

    def pick(chip: str) -> str | None:
        try:
            return row.plugins.backend.pick(built, chip, row.options)
        except InputError:
            return None

    names = dict.fromkeys((*known, *built))
    return tuple(Chip(name=name, soc_ids=known.get(name, ()), runs=pick(name)) for name in names)
