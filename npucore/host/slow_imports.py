"""Keep SymPy from loading with onnx_ir, in the processes that npucore owns.

It takes a quarter of a second, and serves only arithmetic on open shapes, which npucore never does.
"""

import importlib
import sys
from types import ModuleType

_DEFERRED = ("sympy", "onnx_ir._symbolic_shapes")


class _Deferred(ModuleType):
    """Stands for a module, and imports it when something in it is first used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") and name not in {"__path__", "__version__"}:
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def defer_sympy() -> None:
    """Make a later `import onnx_ir` skip SymPy. Code that does use it still gets the real one."""
    for name in _DEFERRED:
        sys.modules.setdefault(name, _Deferred(name))
