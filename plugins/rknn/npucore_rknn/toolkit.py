"""Call RKNN-Toolkit2, which fails now by an exception and now by returning -1."""

import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import chdir, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from npucore import sdk

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_HARMFUL_RULES = (
    "fuse_concat_conv",  # It moves integer layers to float16.
    "fuse_pad_into_avgpool",  # These two write to an array that the toolkit has made read-only.
    "fuse_pad_into_conv",
    "reduce_reshape_op_around_concat",  # It adds a Reshape on the CPU.
    "swap_reshape_branch_elements",  # It and another rule can undo each other for ever.
)


def title() -> str:
    """Return the toolkit's name and version."""
    return f"RKNN-Toolkit2 {version('rknn-toolkit2')}"


class Toolkit:
    """One model in the toolkit. It works in a folder of its own, which it litters."""

    def __init__(self, *, verbose: bool = False) -> None:
        from rknn.api import RKNN

        self.folder = Path(tempfile.mkdtemp())
        with self._calling("start"):
            self._rknn = RKNN(verbose=verbose)

    def __call__(self, method: str, *arguments: object, **keywords: object) -> Any:
        """Return what one of the toolkit's methods does, or raise BackendError."""
        with self._calling(method):
            result = getattr(self._rknn, method)(*arguments, **keywords)
        if (result is None and method != "config") or (isinstance(result, int) and result):
            raise sdk.BackendError(f"the toolkit's {method} failed. Its log says why.")
        return result

    def build(self, source: Path, target: str | None, on_npu: Collection[str] = ()) -> None:
        """Compile an ONNX file, with the encodings that it has and in float16 elsewhere.

        The layers that write the tensors `on_npu` are not left to the CPU.
        """
        # The level of optimisation stays at 3. Below that, large pools overflow a register.
        places = dict.fromkeys(on_npu, "npu") or None
        self("config", target_platform=target, op_target=places, disable_rules=list(_HARMFUL_RULES))
        self("load_onnx", str(source))
        self("build", do_quantization=False)

    def close(self) -> None:
        """Free the model, the board and the folder."""
        with self._calling("release"):
            self._rknn.release()
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        try:
            with chdir(self.folder):
                yield
        except Exception as error:
            # Its message is a traceback, whose last lines are the cause.
            *_, last = re.split(r'File ".*', _COLOUR.sub("", str(error)))
            cause = " ".join(last.split())[:300] or repr(error)
            raise sdk.BackendError(f"the toolkit's {method} failed: {cause}") from error
