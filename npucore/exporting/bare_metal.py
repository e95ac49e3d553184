"""Fill the `model` folder for a target without an operating system: only its backend's files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from npucore.contracts.bundle import program_of
from npucore.contracts.errors import InputError
from npucore.exporting.host_work import write_host_files
from npucore.exporting.network import folder_of
from npucore.exporting.pieces import Piece, by_backend, export_pieces
from npucore.output.folder import with_log
from npucore.runtime.open import domain_of, preparer_of
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import Workers

_NO_RUNTIME = "The target runs only the network."


@dataclass(frozen=True)
class BareFolder:
    """What has been written for a bare-metal target."""

    pieces: Sequence[Piece]
    """The parts of each variant of each bundle, in order."""
    steps_left: Mapping[str, str]


def write_bare_folder(
    deployments: Sequence[Deployment], root: Path, workers: Workers
) -> BareFolder:
    """Export the bundles into the empty folder `root`. Several get a sub-folder each."""
    pieces = []
    for deployment in deployments:
        row, bundle = deployment.row, deployment.bundle
        subfolder = Path(bundle.path.name if len(deployments) > 1 else "")
        for name, variant in program_of(bundle).variants.items():
            if variant.on_cpu:
                raise InputError(
                    f"{bundle.path}: has parts for ONNX Runtime, which {row.target} cannot run. "
                    "End the model ahead of them with the config's outputs, and build again."
                )
            with with_log(bundle.path, workers.log_of(row.name)), workers.take(row) as worker:
                folder = root / folder_of(name, subfolder)
                pieces += export_pieces(variant, partial(by_backend, worker), folder)
    bundle = deployments[0].bundle
    pipeline = preparer_of(bundle).pipeline
    steps = [*(["tiling"] if pipeline.tiling else []), *pipeline.preprocess, *pipeline.postprocess]
    left = dict.fromkeys((step for step in steps if step not in pipeline.fused), _NO_RUNTIME)
    write_host_files(bundle, left, root)
    return BareFolder(pieces, domain_of(bundle).host_steps | left)
