"""Read a config, of one model or of several, into the whole config of each model."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pydantic import ValidationError

from npucore.config.keys import (
    Config,
    DeploymentConfig,
    ModelConfig,
    ModelEntry,
    ModelKeys,
    ModelsConfig,
    RowConfig,
)
from npucore.contracts.errors import InputError, listed
from npucore.contracts.settings import Settings, explain
from npucore.data.spec import DataSpec
from npucore.host.yaml_files import read_yaml

ConfigSource: TypeAlias = str | PathLike[str] | Mapping[str, Any]

_SettingsT = TypeVar("_SettingsT", bound=Settings)
_ROW_KEYS = {*DeploymentConfig.model_fields, "backend", "target"} - {"quantization"}
_KEYS_OF_A_BUILD = {"quantization", "calibration", "evaluation", "gates", "tasks"}


@dataclass(frozen=True)
class LoadedConfig:
    """The config of one model, which knows where it came from so that messages can name it."""

    config: ModelConfig
    title: str
    """The name of the config in messages."""
    base: Path
    """The folder at which relative paths start."""
    name: str = ""
    """The model's name under `models`."""
    recording: Path | None = None
    """The folder in which `record` keeps this model's inputs."""
    lists_rows: bool = True
    """False if its row comes from the keys of its entry, and not from `backends`."""

    def row_key(self, position: int) -> str:
        """Return the words that point a message at one entry of `backends`."""
        return f"backends[{position}]: " if self.lists_rows else ""

    def fault(self, problem: str, key: str = "") -> InputError:
        """Return an error in which each line of `problem` names this config and `key`."""
        return _error_in(f"{self.title}: {key}", problem)

    @contextmanager
    def named_in_errors(self, key: str = "") -> Iterator[None]:
        """Add the name of this config, and `key`, to an InputError."""
        try:
            yield
        except InputError as error:
            raise self.fault(str(error), key) from None


@dataclass(frozen=True)
class ConfigFile:
    """A whole config. One without `models` has a single model, whose name is empty."""

    title: str
    base: Path
    models: dict[str, LoadedConfig]
    """Each model that has a float form."""
    entries: dict[str, ModelEntry] = field(default_factory=dict)
    """Each entry of `models`, as it was typed."""

    @property
    def with_rows(self) -> list[LoadedConfig]:
        """Return the models that are to be built."""
        return [loaded for loaded in self.models.values() if loaded.config.backends]

    @property
    def notes(self) -> list[str]:
        """Return a note on each entry that is not to be built."""
        built = {loaded.name for loaded in self.with_rows}
        return [
            f"{name} is built already." if entry.prebuilt else f"{name} has no backend."
            for name, entry in self.entries.items()
            if name not in built
        ]


def load_config(source: ConfigSource) -> ConfigFile:
    """Return the validated config, from a file or a mapping."""
    content, title, base = _read(source)
    keys = {str(key).strip().casefold(): value for key, value in content.items()}
    if not isinstance(keys.get("models"), Mapping) and ("backends" in keys or "models" not in keys):
        config = _validated(Config, content, title, base)
        return ConfigFile(title, base, {"": LoadedConfig(config, title, base)})
    top = _validated(ModelsConfig, content, title, base)
    models = {
        name: _of_entry(top, name, f"{title}: models.{name}", base)
        for name, entry in top.models.items()
        if entry.model
    }
    return ConfigFile(title, base, models, top.models)


def _of_entry(top: ModelsConfig, name: str, title: str, base: Path) -> LoadedConfig:
    entry, calibration = top.models[name], _own_data(top.calibration, top, name)
    keys = _given(top, ModelKeys.model_fields) | {
        "evaluation": _own_data(top.evaluation, top, name)
    }
    recording = calibration.path if calibration and calibration is not top.calibration else None
    # A model in float needs no recording, so a missing one is an error only where it is read.
    keys["calibration"] = None if recording and not recording.exists() else calibration
    keys |= _given(entry, ModelKeys.model_fields)
    keys["quantization"] = top.quantization.overlaid(entry.quantization)
    row_keys = _given(entry, _ROW_KEYS)
    if entry.prebuilt:
        keys["backends"] = []
    elif entry.backend:
        keys["backends"] = [RowConfig.model_validate(row_keys)]
    elif keys.get("backends") and row_keys:
        raise InputError(
            f"{title}: {listed(sorted(row_keys))} belong to a row. Set its backend too."
        )
    elif not keys.get("backends") and (unused := {*row_keys, *_given(entry, _KEYS_OF_A_BUILD)}):
        raise InputError(
            f"{title}: without a backend it stays float. "
            f"Set one, or remove {listed(sorted(unused))}."
        )
    config = _validated(ModelConfig, keys, title, base)
    return LoadedConfig(config, title, base, name, recording, lists_rows=not entry.backend)


def _own_data(shared: DataSpec | None, top: ModelsConfig, name: str) -> DataSpec | None:
    """Return one model's sub-folder of the data at the top, or else all of that data."""
    folder = shared.path if shared else None
    if shared is None or folder is None or folder.is_file():
        return shared
    found = {path.name for path in folder.glob("[!.]*")}
    lists_rows = any(keys.backends for keys in (top, *top.models.values()))
    is_for_each = not (lists_rows and found and found.isdisjoint(top.models))
    return shared.model_copy(update={"path": folder / name}) if is_for_each else shared


def _given(settings: Settings, keys: Collection[str]) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in settings.model_fields_set if key in keys}


def _read(source: ConfigSource) -> tuple[dict[Any, Any], str, Path]:
    """Return a config's raw keys, its name in messages, and the folder where its paths start."""
    if isinstance(source, Mapping):
        return dict(source), "config", Path.cwd()
    path = Path(source)
    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"{source}: a model, not a config. `npucore init` writes one for it, and `compare` "
            "needs only --calibration."
        )
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{source}: expected keys such as model and backends. See `npucore init`.")
    return content, str(source), path.absolute().parent


def _validated(model: type[_SettingsT], content: object, title: str, base: Path) -> _SettingsT:
    """Return `content` as `model`, or raise InputError with a line for each bad key."""
    try:
        return model.model_validate(content, context={"base": base})
    except ValidationError as error:
        raise _error_in(f"{title}: ", explain(error)) from None


def _error_in(place: str, problem: str) -> InputError:
    return InputError("\n".join(place + line for line in problem.split("\n")))
