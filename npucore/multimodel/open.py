"""`npucore.open_models`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, Self, TypeAlias

from npucore.config.single import ConfigSource
from npucore.contracts.errors import InputError, unknown_name
from npucore.multimodel.entries import Member, members_of
from npucore.runtime.loaded_bundle import LoadedBundle
from npucore.runtime.open import load_here


class Models:
    """Loaded models by name, each like the result of `open_bundle`."""

    def __init__(self, loaded: Mapping[str, LoadedBundle]) -> None:
        self._loaded = loaded

    def __getitem__(self, name: str) -> LoadedBundle:
        if name not in self._loaded:
            raise InputError(unknown_name("model", name, self._loaded))
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded)

    def close(self) -> None:
        with ExitStack() as ending:
            for model in self._loaded.values():
                ending.push(model)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


Application: TypeAlias = Callable[[Models, Any], object]
"""Takes the models and one case, such as a prompt. Returns an array, or arrays by name."""


def open_models(config: ConfigSource, *, progress: bool = False) -> Models:
    """Load each model of the config into this process, building those that the cache lacks."""
    return open_each(members_of(config, progress), load)


def load(member: Member) -> LoadedBundle:
    if not member.is_deployed:
        return member.in_float()
    with member.named_in_errors():
        return load_here(*member.deployed(), member.title)


def open_each(members: list[Member], opener: Callable[[Member], LoadedBundle]) -> Models:
    with ExitStack() as on_failure:
        models = Models({m.name: on_failure.enter_context(opener(m)) for m in members})
        on_failure.pop_all()
    return models
