"""The config of several models. Each entry stands for an ordinary config of one row."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from npucore.config.rows.resolve import folder_name
from npucore.config.single import (
    ConfigSource,
    Deployment,
    ExtensionList,
    is_of_several,
    read_config,
    validated,
)
from npucore.contracts.errors import InputError, listed
from npucore.contracts.recipe import Recipe
from npucore.contracts.settings import ConfigPath, Settings
from npucore.data.spec import DataSpec

_OF_A_BUILD = ("quantization", "allow_cpu_fallback", "cuts", "calibration")


class Entry(Deployment):
    model: ConfigPath | None = None
    shapes: dict[str, tuple[PositiveInt, ...]] = {}
    calibration: DataSpec | None = None
    backend: str | None = None
    target: str | None = None
    bundle: ConfigPath | None = None

    @property
    def ready_made(self) -> Path | None:
        """What is loaded as it is, under its own names."""
        return self.bundle or (None if self.model else self.precompiled)

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        if not isinstance(given, str | PathLike):
            return given
        return {"model" if Path(given).suffix.lower() == ".onnx" else "bundle": given}

    @model_validator(mode="after")
    def _no_key_is_ignored(self) -> Self:
        given = self.model_fields_set
        if not (self.model or self.ready_made) or (self.bundle and self.precompiled):
            raise ValueError("give a model, or else one of bundle and precompiled.")
        if self.ready_made and (idle := sorted(given & set(_OF_A_BUILD))):
            raise ValueError(f"it is built already, so remove {listed(idle)}.")
        idle = sorted(given - {"model", "shapes"})
        if not self.ready_made and not self.backend and idle:
            raise ValueError(
                f"without a backend it stays float. Set one, or remove {listed(idle)}."
            )
        return self


class _Models(Settings):
    models: dict[Annotated[str, AfterValidator(folder_name)], Entry] = Field(min_length=1)
    calibration: ConfigPath | None = None
    quantization: Recipe = Recipe()
    extensions: ExtensionList = ()

    @model_validator(mode="after")
    def _distinct_folders(self) -> Self:
        if len({name.casefold() for name in self.models}) < len(self.models):
            raise ValueError("two models differ only in letter case. Rename one.")
        return self


@dataclass(frozen=True)
class ModelsConfig:
    content: _Models
    title: str
    base: Path


def load_models_config(source: ConfigSource) -> ModelsConfig:
    content, title, base = read_config(source)
    if not is_of_several(content):
        raise InputError(f"{title}: has no models key. For one model, use open_bundle or compare.")
    return ModelsConfig(validated(_Models, content, title, base), title, base)
