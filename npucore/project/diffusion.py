"""Make a diffusers folder's config into that of its named models, calibrated by the real loop."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path

from npucore.config.gates import Gates
from npucore.config.keys import ModelEntry, RowConfig
from npucore.config.loading import ConfigFile, LoadedConfig
from npucore.config.quantization import Quantization
from npucore.contracts.tensors import Array, Sample
from npucore.data.source import spread
from npucore.data.spec import DataSpec
from npucore.domains.diffusion.configs import read_configs
from npucore.domains.diffusion.host import Host, Painter, Runner
from npucore.domains.diffusion.settings import MODELS, TIME_EMBEDDING, Diffusion, Sampling
from npucore.graph.sessions import infer
from npucore.host.cache import Cache
from npucore.host.digests import sample_digest
from npucore.host.files import read_text
from npucore.host.progress import Progress
from npucore.host.tensor_files import read_arrays, write_arrays

IMAGE_GATES = {"min_psnr_db", "min_ssim"}
_KEYS = {"model", "diffusion", "calibration", "evaluation", "quantization", "backends", "gates"}
_KEYS |= {"timing", "verify", "pictures", "extensions"}
_MOST_PROMPT_BYTES = 1 << 20
_HELD_OUT_SHARE = 4
_MOST_SCORED = 16
_IMAGE = "image.npz"


class FloatPipeline:
    """A diffusers folder with its prompts. It runs in float, once for each prompt."""

    def __init__(self, loaded: LoadedConfig, progress: Progress) -> None:
        self.loaded, self.config = loaded, loaded.config
        for key in sorted(self.config.model_fields_set - _KEYS):
            raise loaded.fault(f"{key}: a diffusion pipeline does not take this key. Remove it.")
        row, *others = self.config.backends
        if others or len(row.target) > 1:
            raise loaded.fault("backends: a pipeline is built for one target. Give each a config.")
        self.settings = self.config.diffusion or Diffusion()
        self.sampling = Sampling(
            **{key: getattr(self.settings, key) for key in Sampling.model_fields}
        )
        with loaded.named_in_errors():
            self._configs = read_configs(self.config.model, self.settings)
        self._progress = progress
        self._cache = Cache()

    @cached_property
    def host(self) -> Host:
        """Return what the loop needs beside the models."""
        from npucore.domains.diffusion.folder import host_of

        return host_of(self.config.model, self._configs)

    @cached_property
    def prompts(self) -> tuple[list[str], list[str]]:
        """Return the prompts that calibrate, and those that score, which may be none."""
        calibration, evaluation = map(self._read_prompts, ("calibration", "evaluation"))
        held_out = (
            0 if evaluation or len(calibration) < 2 else -(-len(calibration) // _HELD_OUT_SHARE)
        )
        kept = len(calibration) - held_out
        return calibration[:kept], evaluation or calibration[kept:]

    def as_named_models(self, *, with_data: bool) -> ConfigFile:
        """Return the config of the models. Their samples are recorded when they are first read."""
        loaded, config = self.loaded, self.config
        gates = config.gates.model_dump(exclude_unset=True, exclude=IMAGE_GATES)
        calibration, evaluation = self.prompts if with_data else ((), ())
        models = {}
        for name in MODELS:
            keys = {
                "diffusion": self.settings,
                "backends": [self._row_of(name)],
                "calibration": self._recorded(name, calibration, (), None),
                "evaluation": self._recorded(name, evaluation, calibration, _MOST_SCORED),
                "gates": Gates(**gates),
            }
            if name == TIME_EMBEDDING:
                keys |= {"quantization": Quantization(), "gates": Gates()}
            title = f"{loaded.title}: {name}"
            models[name] = replace(
                loaded, config=config.model_copy(update=keys), name=name, title=title
            )
        entries = dict.fromkeys(MODELS, ModelEntry(model=config.model))
        return ConfigFile(loaded.title, loaded.base, models, entries)

    def image(self, prompt: str) -> Array:
        """Return the float models' image."""
        return read_arrays(self._recording(prompt) / _IMAGE)["image"]

    def sampling_for(self, prompt: str) -> Sampling:
        """Return the sampling of one of the config's prompts. Each has noise of its own."""
        seed = self.sampling.seed + [*self.prompts[0], *self.prompts[1]].index(prompt)
        return self.sampling.model_copy(update={"seed": seed})

    def _row_of(self, name: str) -> RowConfig:
        (row,) = self.config.backends
        precisions = {str(model): own for model, own in self.settings.precisions.items()}
        if name == TIME_EMBEDDING:
            return RowConfig(backend="ort", name=name, quantization=Quantization(precision="fp32"))
        own = Quantization(precision=precisions[name]) if name in precisions else Quantization()
        return row.model_copy(update={"name": name, "quantization": row.quantization.overlaid(own)})

    def _read_prompts(self, key: str) -> list[str]:
        spec: DataSpec | None = getattr(self.config, key)
        if spec is None:
            return []
        if spec.path is None:
            lines = list(spec.samples)
        else:
            with self.loaded.named_in_errors(f"{key}: "):
                lines = read_text(spec.path, max_bytes=_MOST_PROMPT_BYTES).splitlines()
        if not all(isinstance(line, str) for line in lines) or not any(map(str.strip, lines)):
            raise self.loaded.fault(f"{key}: give a text file with a prompt on each line.")
        return list(dict.fromkeys(filter(None, map(str.strip, lines))))[: spec.limit]

    def _recorded(
        self, name: str, prompts: Sequence[str], seen: Sequence[str], most: int | None
    ) -> DataSpec | None:
        """Return a model's inputs for the prompts, without those that the `seen` prompts gave."""

        def files_of(own: Sequence[str]) -> dict[str, Path]:
            # A file is named by its content, so the negative prompt counts once.
            folders = (self._recording(prompt) / name for prompt in own)
            return {file.name: file for folder in folders for file in sorted(folder.iterdir())}

        def samples() -> Iterator[Sample]:
            every, known = files_of(prompts), files_of(seen)
            files = [every[key] for key in every if key not in known] or [*every.values()]
            yield from (read_arrays(files[at]) for at in spread(len(files), most or len(files)))

        return DataSpec(samples=samples()) if prompts else None

    def _recording(self, prompt: str) -> Path:
        inputs = self._models, self.host, prompt, self.sampling_for(prompt)
        step = self._progress.step(f'Running the float pipeline on "{prompt[:40]}"')
        return self._cache.step("recording", _record, *inputs, step=step).entry.path

    @cached_property
    def _models(self) -> dict[str, Path]:
        from npucore.domains.diffusion.folder import convert_model

        folder = self.config.model
        return {name: convert_model(folder, name, self._configs, self._cache) for name in MODELS}


def _record(
    folder: Path,
    models: Mapping[str, Path],
    host: Host,
    prompt: str,
    sampling: Sampling,
    *,
    step: AbstractContextManager[object],
) -> None:
    from npucore.graph.files import describe, read_onnx  # ONNX is slow to import.
    from npucore.graph.segments import session_for

    def recorded(name: str, sample: Sample) -> Sample:
        write_arrays(folder / name / f"{sample_digest(sample)}.npz", sample)
        return infer(session_of(models[name]), sample)

    session_of, runners = lru_cache(2)(partial(session_for, keeps_buffers=False)), {}
    for name, path in models.items():
        (folder / name).mkdir()
        inputs = [describe(value) for value in read_onnx(path).graph.inputs]
        runners[name] = Runner(inputs, partial(recorded, name))
    with step:
        write_arrays(folder / _IMAGE, {"image": Painter(host, runners).paint(prompt, sampling)})
