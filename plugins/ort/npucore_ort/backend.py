"""This module defines the `ort` backend."""

from collections.abc import Mapping

from npucore.sdk import (
    Backend,
    Compiler,
    Converter,
    InputError,
    Row,
    Runtime,
    UnavailableError,
    hookimpl,
    listed,
    onnxruntime_version,
    unknown_name,
)
from npucore_ort.options import CPU_PROVIDER, KNOWN_PROCESSORS, OrtOptions
from npucore_ort.stages import OrtStages


class OrtBackend(Backend[OrtOptions]):
    """OrtBackend runs a model on ONNX Runtime, with the execution provider that the row names."""

    api_version = 1
    summary = "ONNX Runtime on this machine"
    options = OrtOptions

    def validate(self, row: Row[OrtOptions]) -> None:
        options = row.options
        if known := KNOWN_PROCESSORS.get(options.provider):
            if options.processor not in {None, known}:
                raise InputError(f"options.processor: {options.provider} runs on the {known}.")
            return
        import onnxruntime

        providers = onnxruntime.get_all_providers()
        if options.provider not in providers:
            short = [name.removesuffix("ExecutionProvider") for name in providers]
            given = options.provider.removesuffix("ExecutionProvider")
            raise InputError(f"options.provider: {unknown_name('provider', given, short)}")
        if options.processor is None and options.provider in onnxruntime.get_available_providers():
            raise InputError(
                f"options.processor: {options.provider} can use several processors. "
                "Say which one it is set up for: cpu, gpu or npu."
            )

    def takes_any_model(self, row: Row[OrtOptions]) -> bool:
        return row.options.provider == CPU_PROVIDER

    def toolchain(self, row: Row[OrtOptions]) -> Mapping[str, str]:
        if row.options.provider != CPU_PROVIDER:
            import onnxruntime

            present = onnxruntime.get_available_providers()
            if row.options.provider not in present:
                raise UnavailableError(
                    f"this build of ONNX Runtime has no {row.options.provider}, only "
                    f"{listed(present)}. Install a build that has it."
                )
        return {"onnxruntime": onnxruntime_version()}

    @hookimpl
    def npucore_converter(self, row: Row[OrtOptions]) -> Converter:
        return OrtStages(row.options)

    @hookimpl
    def npucore_compiler(self, row: Row[OrtOptions]) -> Compiler:
        return OrtStages(row.options)

    @hookimpl
    def npucore_runtime(self, row: Row[OrtOptions]) -> Runtime:
        return OrtStages(row.options)
