"""Find and load the models of a diffusion pipeline: npucore's own, or Qualcomm's published one."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from npucore.contracts.artifacts import Execution
from npucore.contracts.assessment import Assessment
from npucore.contracts.bundle import Bundle
from npucore.contracts.errors import InputError
from npucore.contracts.tensors import Sample
from npucore.domains.diffusion.folder import TOKENIZER_FOLDERS
from npucore.domains.diffusion.host import Host, Painter, Runner
from npucore.domains.diffusion.settings import DEPLOYED, MODELS, TIME_EMBEDDING, Sampling
from npucore.domains.diffusion.stored import PIPELINE, StoredPipeline
from npucore.domains.diffusion.tokenizer import clip_tokenizer
from npucore.graph.sessions import cpu_session, infer
from npucore.host.digests import digest
from npucore.runtime.locate import Locator
from npucore.runtime.sessions import Deployment
from npucore.runtime.workers.client import RemoteSession, Workers, remote_session

_PUBLISHED, _PUBLISHED_EMBEDDING = "serialized_binaries", "time_text_embed.pt"


@dataclass(frozen=True)
class DeployedPipeline:
    """The models of a pipeline, and the host's part."""

    host: Host
    deployments: Mapping[str, Deployment]
    sampling: Sampling = field(default_factory=Sampling)
    assessment: Assessment | None = None
    on_host: Mapping[str, Runner] = field(default_factory=dict)
    """The models that are no bundles."""

    @contextmanager
    def loaded(self, workers: Workers) -> Iterator[tuple[Painter, dict[str, Execution]]]:
        """Load each model once, in a worker of its own. Yield the painter and what runs each."""
        with ExitStack() as stack:
            runners, executions = dict(self.on_host), {}
            for name, deployment in self.deployments.items():
                session = stack.enter_context(remote_session(deployment, workers))
                runners[name] = Runner(deployment.bundle.manifest.inputs, partial(_once, session))
                executions[name] = session.execution
            yield Painter(self.host, runners), executions


def _once(session: RemoteSession, sample: Sample) -> Sample:
    return next(session.stream([sample]))


def is_pipeline(folder: Path) -> bool:
    """Return True if the folder holds a diffusion pipeline."""
    return (folder / PIPELINE).is_file() or (folder / _PUBLISHED).is_dir()


def bundle_digest(bundle: Bundle) -> str:
    """Return a digest of a bundle's files."""
    return digest({name: entry.sha256 for name, entry in bundle.manifest.files.items()})


def find_pipeline(folder: Path, locator: Locator) -> DeployedPipeline:
    """Return the pipeline in a folder. The user's choices apply to all but the host's own model."""
    if not (folder / PIPELINE).is_file():
        return _published(folder, locator)
    stored, on_host = StoredPipeline.read(folder / PIPELINE), Locator(timeout=locator.timeout)
    found = {
        name: (locator if name in DEPLOYED else on_host).find(folder / name) for name in MODELS
    }
    for name, deployment in found.items():
        if bundle_digest(deployment.bundle) != stored.bundles.get(name):
            raise InputError(
                f"{folder / name}: not the bundle that {PIPELINE} was made with. Build the "
                "pipeline again."
            )
    named = {name: replace(one, row=replace(one.row, name=name)) for name, one in found.items()}
    return DeployedPipeline(stored.host, named, stored.sampling, stored.assessment)


def _published(folder: Path, locator: Locator) -> DeployedPipeline:
    import onnx_ir as ir  # It is slow to import.

    from npucore.domains.diffusion.transformer import time_embedding
    from npucore.graph.files import describe
    from npucore.importers.torch_files import TorchWeights

    tokenizers = {name: clip_tokenizer(folder / own) for name, own in TOKENIZER_FOLDERS.items()}
    weights = TorchWeights(folder / _PUBLISHED_EMBEDDING)
    model = time_embedding(weights, "", *weights.read("text_embedder.linear_1.weight").shape)
    session = cpu_session(ir.to_proto(model).SerializeToString())
    embedding = Runner([describe(value) for value in model.graph.inputs], partial(infer, session))
    deployments = {}
    for name in DEPLOYED:
        file = folder / _PUBLISHED / f"{name}.serialized.bin"
        if not file.is_file():
            raise InputError(f"{file}: no such file. Unpack all four of Qualcomm's binaries there.")
        found = locator.find(file)
        deployments[name] = replace(found, row=replace(found.row, name=name))
    return DeployedPipeline(
        Host(tokenizers=tokenizers), deployments, on_host={TIME_EMBEDDING: embedding}
    )
