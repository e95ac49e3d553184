"""Read the JSON files of a Hugging Face folder."""

from pathlib import Path
from types import NoneType
from typing import TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from npucore.contracts.errors import InputError
from npucore.contracts.settings import explain
from npucore.host.json_files import read_json_object


class Foreign(BaseModel):
    """Takes the keys that we need from a file that has many more."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


_ForeignT = TypeVar("_ForeignT", bound=Foreign)


def read_json(path: Path, record: type[_ForeignT]) -> _ForeignT:
    """Return the file as `record`. A key that is null takes its default, unless it may be None."""
    fields = record.model_fields.items()
    nullable = {key for key, field in fields if NoneType in get_args(field.annotation)}
    given = read_json_object(path).items()
    content = {key: value for key, value in given if value is not None or key in nullable}
    try:
        return record.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from None


def read_optional_json(path: Path, record: type[_ForeignT]) -> _ForeignT:
    """Return the file as `record`, or the record's defaults if there is no such file."""
    return read_json(path, record) if path.exists() else record()
