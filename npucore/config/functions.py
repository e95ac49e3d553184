"""Define the config's `functions`: figures that the user's own Python computes."""

from typing import Any

from pydantic import model_validator

from npucore.contracts.settings import ConfigPath, Settings


class Function(Settings):
    """A function in a Python file, written as `file.py:name`."""

    file: ConfigPath
    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        file, _, name = given.rpartition(":")
        if not file.lower().endswith(".py") or not name.isidentifier():
            raise ValueError("give a file and a function in it, as in scoring.py:error.")
        return {"file": file, "name": name}
