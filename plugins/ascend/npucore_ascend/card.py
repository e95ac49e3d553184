"""A model on an Ascend card, through pyACL. Its calls report failure by return code."""

import atexit
import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from npucore.sdk import Array, BackendError, NoDeviceError, TensorSpec, UnavailableError
from npucore_ascend.bundle_files import Deployed

_TO_DEVICE, _TO_HOST = 1, 2
_HUGE_PAGES_FIRST = 0
_ALREADY_INITIALISED = 100002
_GEAR_INPUT = "ascend_mbatch_shape_data"
_CODES = {
    100000: "a bad parameter",
    100003: "the file is not a valid model",
    107001: "no such device: check options.device",
    107002: "no context",
    145002: "a bad model path",
    207001: "the card is out of memory",
    207004: "no device",
    507008: "the model is for another chip: check target",
    507011: "execution failed: see ~/ascend/log",
    507015: "an AI Core exception: see ~/ascend/log",
}


def _ok(call: str, result: Any) -> Any:
    """The value of a call that returns a code, or a value and a code."""
    value, code = result if isinstance(result, tuple) else (None, result)
    if code:
        raise BackendError(
            f"acl.{call} gave error {code} ({_CODES.get(code, 'see ~/ascend/log')})."
        )
    return value


@cache
def _acl() -> Any:
    """pyACL can be initialised only once in a process, so it is finalised only at its end."""
    try:
        import acl
    except ImportError as error:
        raise NoDeviceError(f"pyACL does not load ({error}). Source CANN's set_env.sh.") from None
    if not hasattr(acl, "rt") or not hasattr(acl, "mdl"):
        raise NoDeviceError("the installed module `acl` is not Huawei's. Source CANN's set_env.sh.")
    if (code := acl.init()) == 0:
        atexit.register(acl.finalize)
    elif code != _ALREADY_INITIALISED:
        raise NoDeviceError(f"pyACL does not start (error {code}). Check the card's driver.")
    return acl


def card_name() -> str:
    count, code = _acl().rt.get_device_count()
    if code or not count:
        raise NoDeviceError("pyACL sees no card. Check `npu-smi info`.")
    return str(_acl().get_soc_name())


@dataclass(frozen=True)
class _Buffer:
    device: int
    pinned: int
    size: int

    def view(self, spec: TensorSpec) -> Array:
        memory = (ctypes.c_char * self.size).from_address(self.pinned)
        return np.ndarray(spec.static_shape, spec.dtype, memoryview(memory))


class CardModel:
    """Holds its buffers for all inferences. Tensors go by position, as atc may rename them."""

    def __init__(
        self,
        path: Path,
        device: int,
        deployed: Deployed,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
    ) -> None:
        self._acl = acl = _acl()
        self._specs = inputs, outputs
        with ExitStack() as self._cleanup:
            _ok("rt.set_device", acl.rt.set_device(device))
            self._cleanup.callback(acl.rt.reset_device, device)
            self._context = self._own(
                "rt.create_context", acl.rt.create_context(device), acl.rt.destroy_context
            )
            self._stream = self._own(
                "rt.create_stream", acl.rt.create_stream(), acl.rt.destroy_stream
            )
            self._model = self._own(
                "mdl.load_from_file", acl.mdl.load_from_file(str(path)), acl.mdl.unload
            )
            description = self._own(
                "mdl.create_desc", (acl.mdl.create_desc(), 0), acl.mdl.destroy_desc
            )
            _ok("mdl.get_desc", acl.mdl.get_desc(description, self._model))
            has_gears = bool(deployed.batch_gear or deployed.image_gear)
            self._input_set, self._inputs = self._allocate(description, "input", inputs, has_gears)
            self._output_set, self._outputs = self._allocate(
                description, "output", outputs, has_gears
            )
            if has_gears:
                self._set_gear(description, deployed)
            self._cleanup = self._cleanup.pop_all()

    def execute(self, arrays: Sequence[Array]) -> list[Array]:
        rt, (inputs, outputs) = self._acl.rt, self._specs
        _ok("rt.set_context", rt.set_context(self._context))  # The caller may be another thread.
        try:
            for buffer, spec, array in zip(self._inputs, inputs, arrays, strict=False):
                buffer.view(spec)[...] = array
                _ok(
                    "rt.memcpy_async",
                    rt.memcpy_async(
                        buffer.device,
                        buffer.size,
                        buffer.pinned,
                        array.nbytes,
                        _TO_DEVICE,
                        self._stream,
                    ),
                )
            _ok(
                "mdl.execute_async",
                self._acl.mdl.execute_async(
                    self._model, self._input_set, self._output_set, self._stream
                ),
            )
            views = [buffer.view(spec) for buffer, spec in zip(self._outputs, outputs, strict=True)]
            for buffer, view in zip(self._outputs, views, strict=True):
                _ok(
                    "rt.memcpy_async",
                    rt.memcpy_async(
                        buffer.pinned,
                        buffer.size,
                        buffer.device,
                        view.nbytes,
                        _TO_HOST,
                        self._stream,
                    ),
                )
        finally:  # Nothing may be freed while work on it is still queued.
            code = rt.synchronize_stream(self._stream)
        _ok("rt.synchronize_stream", code)
        return [view.copy() for view in views]

    def close(self) -> None:
        self._cleanup.close()

    def _own(self, call: str, result: tuple[Any, int], free: Any) -> Any:
        handle = _ok(call, result)
        self._cleanup.callback(free, handle)
        return handle

    def _allocate(
        self, description: Any, side: str, specs: Sequence[TensorSpec], has_gears: bool
    ) -> tuple[Any, list[_Buffer]]:
        acl = self._acl
        count = getattr(acl.mdl, f"get_num_{side}s")(description)
        if count != len(specs) + (has_gears and side == "input"):
            raise BackendError(
                f"the .om has {count} {side}s, and the model {len(specs)}. Is it the same?"
            )
        dataset = self._own(
            "mdl.create_dataset", (acl.mdl.create_dataset(), 0), acl.mdl.destroy_dataset
        )
        buffers = []
        for index in range(count):
            size = getattr(acl.mdl, f"get_{side}_size_by_index")(description, index)
            if index < len(specs):
                _require_fit(specs[index], size, is_exact=side == "input" and not has_gears)
            device = self._own("rt.malloc", acl.rt.malloc(size, _HUGE_PAGES_FIRST), acl.rt.free)
            pinned = self._own("rt.malloc_host", acl.rt.malloc_host(size), acl.rt.free_host)
            data = self._own(
                "create_data_buffer",
                (acl.create_data_buffer(device, size), 0),
                acl.destroy_data_buffer,
            )
            _ok("mdl.add_dataset_buffer", acl.mdl.add_dataset_buffer(dataset, data))
            buffers.append(_Buffer(device, pinned, size))
        return dataset, buffers

    def _set_gear(self, description: Any, deployed: Deployed) -> None:
        """Without this, the model would run at its largest gear."""
        mdl = self._acl.mdl
        index = _ok(
            "mdl.get_input_index_by_name", mdl.get_input_index_by_name(description, _GEAR_INPUT)
        )
        place = (self._model, self._input_set, index)
        if deployed.batch_gear:
            _ok(
                "mdl.set_dynamic_batch_size",
                mdl.set_dynamic_batch_size(*place, deployed.batch_gear),
            )
        else:
            _ok("mdl.set_dynamic_hw_size", mdl.set_dynamic_hw_size(*place, *deployed.image_gear))


def _require_fit(spec: TensorSpec, size: int, *, is_exact: bool) -> None:
    if None in spec.shape:
        raise UnavailableError(f'"{spec.name}" has no fixed shape. Cut the model ahead of it.')
    needed = int(np.prod(spec.static_shape)) * np.dtype(spec.dtype).itemsize
    if needed > size or (is_exact and needed != size):
        raise BackendError(f'the .om has {size} bytes for "{spec.name}", which is {spec}.')
