"""Fill the `model` folder of an export: a build for each bundle, and runtime.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from npucore.contracts.bundle import Bundle, variants_of
from npucore.contracts.errors import InputError
from npucore.contracts.operators import Size
from npucore.contracts.records import updated
from npucore.exporting.description import (
    RUNTIME_JSON,
    Build,
    BuildVariant,
    Chip,
    RuntimeDescription,
    Stage,
)
from npucore.exporting.host_work import write_host_files
from npucore.exporting.network import ExportedNetwork, export_network, folder_of
from npucore.exporting.pieces import by_backend, for_cpu
from npucore.exporting.postprocessing import plan_postprocessing
from npucore.exporting.preprocessing import plan_preprocessing
from npucore.exporting.stages import StageWriter, shipped
from npucore.host.digests import index_folder
from npucore.output.folder import with_log
from npucore.runtime.open import domain_of, preparer_of
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import Workers

_TILING = "The application cuts the tiles, and merges their detections."
_FALLBACK_FOLDER = Path("cpu-fallback")


@dataclass(frozen=True)
class ModelFolder:
    """What has been written into an export's `model` folder."""

    description: RuntimeDescription
    steps: tuple[str, ...]
    """The steps that went along."""
    warnings: tuple[str, ...]
    usage: str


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
    steps = [_steps_of(deployment.bundle, frame_size) for deployment in deployments]
    networks: list[ExportedNetwork] = []
    for deployment, around in zip(deployments, steps, strict=True):
        row, bundle = deployment.row, deployment.bundle
        subfolder = Path(bundle.path.name if len(deployments) > 1 else "")
        with with_log(bundle.path, workers.log_of(row.name)), workers.take(row) as worker:
            networks.append(export_network(bundle, partial(by_backend, worker), root, subfolder))
        builds.append(_build(row.target, networks[-1], around, root, subfolder))
    _require_one_interface(deployments, builds)
    first = deployments[0]
    if cpu_fallback:
        network = _fallback(first.bundle, builds[0], networks[0], root)
        fallback = _build(None, network, steps[0], root, _FALLBACK_FOLDER)
        builds.append(updated(fallback, is_cpu_fallback=True))
    *_, largest = steps[0].values()
    extras = write_host_files(first.bundle, largest.left, root)
    description = RuntimeDescription(
        backend=first.row.backend,
        builds=tuple(updated(build, files=build.files | extras) for build in builds),
        chips=_chips(deployments, {n: ids for each in networks for n, ids in each.chips.items()}),
        steps_left=domain_of(first.bundle).host_steps | largest.left,
    )
    description.write(root / RUNTIME_JSON)
    warnings = dict.fromkeys(warning for network in networks for warning in network.warnings)
    return ModelFolder(description, largest.going, tuple(warnings), networks[0].usage)


class _Steps:
    """The steps around one bundle's network."""

    def __init__(self, bundle: Bundle, frame_size: Size | None, *, is_variant: bool) -> None:
        manifest, preparer = bundle.manifest, preparer_of(bundle)
        pipeline = preparer.pipeline
        shown = preparer.steps.shown_specs(manifest.outputs)
        names = manifest.result_names or [spec.name for spec in shown]
        outputs = [updated(spec, name=name) for spec, name in zip(shown, names, strict=True)]
        self._ahead = plan_preprocessing(preparer, frame_size, is_variant=is_variant)
        self._behind = plan_postprocessing(pipeline, outputs, self._ahead)
        self.scaling = self._ahead.scaling
        tiling = {"tiling": _TILING} if pipeline.tiling else {}
        self.left = {**tiling, **self._ahead.left, **self._behind.left}
        labels = (*pipeline.preprocess, *pipeline.postprocess)
        self.going = tuple(label for label in labels if label not in self.left)

    def around(self, network: Stage, root: Path, subfolder: Path) -> tuple[Stage, ...]:
        """Write the steps' graphs beside the network, and return all the stages."""
        ahead, behind = self._ahead, self._behind
        inputs = [updated(tensor, layout=ahead.bundle_layout) for tensor in network.inputs]
        stages = [updated(network, inputs=inputs)]
        made = [self.scaling.output, self.scaling.placement] if self.scaling else []
        if ahead.frame is not None and ahead.model is not None:
            writer = StageWriter("preprocess", [ahead.frame], root, subfolder, from_runtime=made)
            writer.add_graph(ahead.model, "preprocess", [inputs[0].name])
            stages.insert(0, writer.finish(inputs))
        if behind.graphs:
            writer = StageWriter("postprocess", network.outputs, root, subfolder, (), made[1:])
            for graph in behind.graphs:
                writer.add_graph(graph.model, graph.stem, graph.results)
            stages.append(writer.finish([shipped(spec) for spec in behind.results]))
        return tuple(stages)


def _steps_of(bundle: Bundle, frame_size: Size | None) -> dict[str, _Steps]:
    return {
        name: _Steps(each, frame_size, is_variant=bool(name))
        for name, each in variants_of(bundle).items()
    }


def _build(
    target: str | None,
    network: ExportedNetwork,
    steps: Mapping[str, _Steps],
    root: Path,
    subfolder: Path,
) -> Build:
    variants = [
        BuildVariant(name=name, stages=steps[name].around(stage, root, folder_of(name, subfolder)))
        for name, stage in network.stages.items()
    ]
    files = index_folder(root / subfolder)
    return Build(
        target=target,
        stages=variants[-1].stages,
        variants=tuple(variant for variant in variants if variant.name),
        scaling=steps[variants[-1].name].scaling,
        files={(subfolder / name).as_posix(): entry for name, entry in files.items()},
    )


def _require_one_interface(deployments: Sequence[Deployment], builds: Sequence[Build]) -> None:
    """Raise InputError unless one application can use every build in the same way."""

    def interface(build: Build) -> object:
        variants = {variant.name: variant.stages for variant in build.variants}
        tensors = [
            (name, tensor.name, tensor.dtype, tensor.shape)
            for name, stages in (variants or {"": build.stages}).items()
            for tensor in (*stages[0].inputs, *stages[-1].outputs)
        ]
        return tensors, [(tie.input.name, tie.input.shape) for tie in build.state]

    for deployment, build in zip(deployments, builds, strict=True):
        if interface(build) != interface(builds[0]):
            raise InputError(
                f"{deployment.bundle.path} has other inputs or outputs than "
                f"{deployments[0].bundle.path}. Build them alike, or export each by itself."
            )


def _fallback(bundle: Bundle, main: Build, like: ExportedNetwork, root: Path) -> ExportedNetwork:
    if bundle.manifest.compiled.processor == "cpu" and main.vendor_runtime is None:
        raise InputError(f"{bundle.path}: runs on the CPU anyway. Leave out --cpu-fallback.")
    return export_network(bundle, for_cpu, root, _FALLBACK_FOLDER, like.stages)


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
