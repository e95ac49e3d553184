"""The flags of the SDK's three quantizers, in whichever spelling the installed one lists."""

from collections.abc import Sequence

from npucore.sdk import BackendError, Recipe
from npucore_qualcomm.formats.tensor_binding import Binding
from npucore_qualcomm.sdk.workdir import Bench

# For each method, the ways to ask for it: flags, each with its value or None.
_WAYS: dict[str, list[dict[str, str | None]]] = {
    "tf": [{}],
    "enhanced": [
        {"--param_quantizer": "enhanced", "--act_quantizer": "enhanced"},
        {"--use_enhanced_quantizer": None},
    ],
    "adjusted": [{"--use_adjusted_weights_quantizer": None}, {"--param_quantizer": "adjusted"}],
    "symmetric": [
        {"--param_quantizer_schema": "symmetric"},
        {"--param_quantizer": "symmetric"},
        {"--use_symmetric_quantize_weights": None},
    ],
    **{
        name: [{"--act_quantizer_calibration": name}]
        for name in ("sqnr", "entropy", "mse", "percentile")
    },
}


def quantizer_flags(
    bench: Bench, tool: str, recipe: Recipe, inputs: Sequence[Binding], *, per_channel: bool
) -> list[object]:
    flags: list[object]
    if bench.quantized.samples:
        flags = ["--input_list", bench.write_samples(inputs)]
    else:  # Imported encodings, with no data to calibrate anything else on.
        flags = [bench.need(tool, "--float_fallback", "--enable_float_fallback")]
    flags += _widths(bench, tool, recipe)
    if per_channel and recipe.per_channel is not False:
        flags.append(bench.need(tool, "--use_per_channel_quantization", "--axis_quant"))
        flags += filter(None, [bench.flag(tool, "--use_per_row_quantization")])
    if recipe.quantizer == "vendor":
        flags += _method(bench, tool, recipe.method) + _algorithms(bench, tool, recipe)
    return flags


def _widths(bench: Bench, tool: str, recipe: Recipe) -> list[object]:
    """A float recipe with integer overrides has the usual 8 bits as its default."""
    weight_bits, _, bits = recipe.precision[1:].partition("a") if "a" in recipe.precision else "8a8"
    flags: list[object] = []
    if bits != "8":
        flags += [bench.need(tool, "--act_bitwidth", "--act_bw"), bits]
    if weight_bits != "8":
        flags += [bench.need(tool, "--weights_bitwidth", "--weight_bw"), weight_bits]
    if flag := bench.flag(tool, "--bias_bitwidth", "--bias_bw"):
        return [*flags, flag, 32]
    bench.warnings.append(f"This {tool} keeps biases in 8 bits, which the emulator does not model.")
    return flags


def _method(bench: Bench, tool: str, method: str) -> list[object]:
    ways = _WAYS[method]
    if bench.sdk is None and tool == "qairt-quantizer":  # It has no help to ask, nor the old flags.
        ways = [way for way in ways if all(f.endswith(("_schema", "_calibration")) for f in way)]
    for way in ways:
        if all(bench.flag(tool, flag) and bench.mentions(tool, way[flag] or "") for flag in way):
            return [word for flag, value in way.items() for word in (flag, value) if word]
    raise BackendError(
        f"this SDK's {tool} has no method {method}. Choose another method or toolchain."
    )


def _algorithms(bench: Bench, tool: str, recipe: Recipe) -> list[object]:
    names = list(dict.fromkeys("bc" if n == "bias_correction" else n for n in recipe.algorithms))
    if not names:
        return []
    # SNPE 2 still takes the name, and does nothing.
    is_idle = tool.startswith("snpe") and not (bench.sdk and bench.sdk.is_snpe_1)
    if "bc" in names and (is_idle or bench.sdk is None or not bench.mentions(tool, "bc")):
        raise BackendError(
            f"this SDK's {tool} no longer has bias correction. Remove that algorithm."
        )
    flag = bench.need(tool, "--algorithms", "--apply_algorithms", "--optimizations")
    if flag == "--optimizations":
        return [word for name in names for word in (flag, name)]
    return [flag, *names]
