"""This module keeps plugins working that were written when `Precision` was a `Literal` of names.

Such a plugin may list the names with `typing.get_args`, or write one with `yaml.safe_dump`, and
neither takes an enum. Only `npucore.sdk` uses this module.
"""

from collections.abc import Iterator
from types import GenericAlias
from typing import Any, Literal

import yaml

from npucore.contracts.precision import Precision

_MEMBERS = tuple(reversed(Precision))


class _Annotation:
    """`typing.get_type_hints` subscripts an alias's origin again, and this gives it the Literal."""

    def __class_getitem__(cls, arguments: object) -> object:
        return Literal[_MEMBERS]


class _EnumWithArguments(GenericAlias):
    """This alias acts as the enum, and gives the members to `typing.get_args`."""

    @property
    def __origin__(self) -> Any:
        return _Annotation

    def __iter__(self) -> Iterator[Any]:
        return iter(Precision)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Precision)


PRECISION_ALIAS = _EnumWithArguments(Precision, _MEMBERS)

yaml.SafeDumper.add_representer(Precision, lambda dumper, name: dumper.represent_str(name.value))
