"""The config file. `docs/config.md` describes every key."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from npucore.contracts.artifacts import ExecutedOn
from npucore.contracts.errors import InputError
from npucore.contracts.recipe import Recipe
from npucore.contracts.settings import ConfigPath, Settings, explain, spelled
from npucore.data.spec import DataSpec
from npucore.host.yaml_files import read_yaml
from npucore.metrics import FIDELITY_METRICS, TASK_METRICS

ConfigSource: TypeAlias = str | PathLike[str] | Mapping[str, Any]

DEFAULT_TIMEOUT_S = 900.0
_METRICS = [*TASK_METRICS, *FIDELITY_METRICS, "top1_agreement", "detection_agreement"]

_OneOrMany = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
_Metric = Annotated[str, BeforeValidator(lambda n: spelled("metric", n, _METRICS))]
_TaskMetric = Annotated[str, BeforeValidator(lambda n: spelled("task metric", n, [*TASK_METRICS]))]


ExtensionList = Annotated[tuple[str | dict[str, dict[str, Any] | None], ...], _OneOrMany]
_SettingsT = TypeVar("_SettingsT", bound=Settings)


class Deployment(Settings):
    """The keys that a row shares with an entry of `models`."""

    precompiled: ConfigPath | None = None
    allow_cpu_fallback: bool = False
    cuts: Annotated[tuple[str, ...], _OneOrMany] = ()
    quantization: Recipe = Recipe()
    options: dict[str, Any] = {}
    execute_on: ExecutedOn | None = None
    timeout: float = Field(DEFAULT_TIMEOUT_S, gt=0, le=1e6)


class RowConfig(Deployment):
    backend: str
    name: str | None = None
    target: Annotated[tuple[str, ...], _OneOrMany] = ()
    fuse: Annotated[tuple[str, ...], _OneOrMany] = ()
    samples: PositiveInt | None = None

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"backend": given} if isinstance(given, str) else given


class Gates(Settings):
    min_sqnr_db: float | None = None
    min_worst_slice_sqnr_db: float | None = None
    min_cosine: float | None = None
    min_embedding_cosine: float | None = None
    min_top1_agreement: float | None = None
    min_detection_agreement: float | None = None
    max_drop: dict[_TaskMetric, float] = {}
    max_latency_ms: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _none_empty(cls, given: Any) -> Any:
        """An empty gate would pass everything, and nobody would notice."""
        for key, limit in given.items() if isinstance(given, dict) else ():
            if limit is None:
                raise ValueError(f'"{key}" has no limit. Give one, or remove the key.')
        return given


class Timing(Settings):
    warmup: NonNegativeInt = 10
    runs: PositiveInt = 100


class Config(Settings):
    model: ConfigPath
    shapes: dict[str, tuple[PositiveInt, ...]] = {}
    calibration: DataSpec | None = None
    evaluation: DataSpec | None = None
    # Extensions add steps, so these three are checked once those are loaded.
    preprocess: Annotated[tuple[Any, ...], _OneOrMany] = ()
    postprocess: Annotated[tuple[Any, ...], _OneOrMany] = ()
    tiling: Any = None
    metrics: Annotated[tuple[_Metric, ...], _OneOrMany] = ()
    quantization: Recipe = Recipe()
    backends: Annotated[list[RowConfig], _OneOrMany, Field(min_length=1)]
    gates: Gates = Gates()
    timing: Timing = Timing()
    extensions: ExtensionList = ()


@dataclass(frozen=True)
class LoadedConfig:
    config: Config
    title: str
    """What messages call the config."""
    base: Path
    numbers_rows: bool = True

    def fault(self, problem: str) -> InputError:
        return InputError("\n".join(f"{self.title}: {line}" for line in problem.split("\n")))

    def row_fault(self, position: int, problem: str) -> InputError:
        lead = f"backends[{position}]: " * self.numbers_rows
        return self.fault("\n".join(lead + line for line in problem.split("\n")))


def load_config(source: ConfigSource) -> LoadedConfig:
    content, title, base = read_config(source)
    if is_of_several(content):
        raise InputError(
            f"{title}: holds several models, which only `build`, and npucore.open_models, record "
            "and compare_models take. For this, write a config with one model and its backends."
        )
    return LoadedConfig(validated(Config, content, title, base), title, base)


def is_of_several(content: dict[Any, Any]) -> bool:
    keys = {str(key).strip().casefold() for key in content}
    return "models" in keys and "backends" not in keys


def read_config(source: ConfigSource) -> tuple[dict[Any, Any], str, Path]:
    """The keys, a title, and the folder that paths start from: for a mapping, the working one."""
    if isinstance(source, Mapping):
        content: object = dict(source)
        title, base = "config", Path.cwd()
    else:
        if Path(source).suffix.lower() == ".onnx":
            raise InputError(f"{source}: a model, not a config. `npucore init` writes one for it.")
        content = read_yaml(Path(source))
        title, base = str(source), Path(source).absolute().parent
    if not isinstance(content, dict):
        raise InputError(f"{title}: expected keys such as model and backends. See `npucore init`.")
    return content, title, base


def validated(model: type[_SettingsT], content: object, title: str, base: Path) -> _SettingsT:
    try:
        return model.model_validate(content, context={"base": base})
    except ValidationError as error:
        lines = explain(error).split("\n")
        raise InputError("\n".join(f"{title}: {line}" for line in lines)) from None
