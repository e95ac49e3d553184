"""This module lets `npucore` and `npucore.sdk` list each public name once and load it on use."""

import ast
import sys
from importlib import import_module


class LazyExports:
    """A LazyExports loads the names that a module imports under `if TYPE_CHECKING:`.

    Type checkers and editors read those imports. At run time they are read from the module's
    source, so that there is no second list to keep in step.
    """

    def __init__(self, module: str) -> None:
        self._module = module
        source = sys.modules[module].__loader__.get_source(module)  # type: ignore[union-attr]
        block = next(node for node in ast.parse(source).body if isinstance(node, ast.If))
        self._homes: dict[str, str] = {}
        for statement in block.body:
            if isinstance(statement, ast.ImportFrom):
                self._homes |= {alias.name: str(statement.module) for alias in statement.names}

    def names(self) -> list[str]:
        """Return the exported names, in sorted order."""
        return sorted(self._homes)

    def load(self, name: str) -> object:
        """Import and return the object that is exported as `name`, or raise AttributeError."""
        home = self._homes.get(name)
        if home is None:
            raise AttributeError(f"module {self._module!r} has no attribute {name!r}")
        if home == self._module:
            return import_module(f"{home}.{name}")
        return getattr(import_module(home), name)
