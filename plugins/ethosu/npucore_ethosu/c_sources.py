"""Write Vela's output as a C array, with a header that has all that an application must reserve."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from npucore import sdk

# The interpreter keeps its own records in the arena too, and Vela does not plan those.
_FOR_THE_INTERPRETER, _FOR_EACH_CPU_NODE = 4096, 16384
_BYTES_IN_A_LINE = 32
_HEADER = """\
/* A model for Arm's {target}, as Vela compiled it. */
#ifndef {prefix}_H
#define {prefix}_H

#ifdef __cplusplus
extern "C" {{
#endif

{defines}

extern const unsigned char {stem}_data[{prefix}_DATA_BYTES];

#ifdef __cplusplus
}}
#endif

#endif
"""
_SOURCE = """\
#include "{stem}.h"

#include <stdalign.h>

/* Define this to put the model into a section that the NPU can read. */
#ifndef {prefix}_DATA_ATTRIBUTES
#define {prefix}_DATA_ATTRIBUTES
#endif

alignas(16) const unsigned char {stem}_data[{prefix}_DATA_BYTES] {prefix}_DATA_ATTRIBUTES = {{
{lines}
}};
"""
_USAGE = """\
`{stem}.c` has it as an array, and `{stem}.h` its sizes, scales and zero points. The arena takes
{arena:,} bytes: the {planned:,} that Vela planned, and an allowance for the interpreter, which
`arena_used_bytes()` lets you trim.{cache} With LiteRT for Microcontrollers and Arm's driver:

```cpp
alignas(16) static uint8_t arena[{prefix}_ARENA_BYTES];
tflite::MicroMutableOpResolver<{operators}> operators;
operators.AddEthosU();{more}
tflite::MicroInterpreter interpreter(tflite::GetModel({stem}_data), operators, arena, sizeof arena);
interpreter.AllocateTensors();
memcpy(interpreter.input(0)->data.raw, input, {prefix}_INPUT_0_BYTES);
interpreter.Invoke();
```"""


def write_c_sources(
    bundle: sdk.Bundle, model: Path, ports: Mapping[str, Sequence[sdk.Port]]
) -> str:
    """Write the two files beside `model`, named after its folder. Return how to use them."""
    compiled, content = bundle.manifest.compiled, model.read_bytes()
    stem = re.sub(r"\W|^(?=\d)", "_", model.parent.name, flags=re.ASCII).lower()
    memory, on_cpu = compiled.details["memory"], compiled.placement and compiled.placement.cpu_nodes
    arena = memory["arena"] + _FOR_THE_INTERPRETER + _FOR_EACH_CPU_NODE * (on_cpu or 0)
    figures: dict[str, object] = {
        "DATA_BYTES": len(content),
        "ARENA_BYTES": arena,
        "CACHE_BYTES": memory["cache"],
    }
    for side, own in ports.items():
        for index, port in enumerate(own):
            figures |= {f"{side}_{index}_{key}": value for key, value in _facts(port).items()}
    names = {"stem": stem, "prefix": stem.upper(), "target": bundle.manifest.target}
    defines = "\n".join(f"#define {stem.upper()}_{key} {value}" for key, value in figures.items())
    model.with_name(f"{stem}.h").write_text(_HEADER.format(defines=defines, **names), "ascii")
    model.with_name(f"{stem}.c").write_text(_SOURCE.format(lines=_lines(content), **names), "ascii")
    cache = f" Give `ethosu_init` {memory['cache']:,} bytes of SRAM as its fast memory."
    return _USAGE.format(
        arena=arena,
        planned=memory["arena"],
        cache=cache if memory["cache"] else "",
        operators=16 if on_cpu else 1,
        more="  // Add the operators that stay on the CPU too." if on_cpu else "",
        **names,
    )


def _facts(port: sdk.Port) -> dict[str, object]:
    facts: dict[str, object] = {
        "BYTES": np.dtype(port.dtype).itemsize * math.prod(port.static_shape)
    }
    if port.encoding is not None:
        facts["SCALE"] = f"{port.encoding.scale[0]:.8e}f"
        facts["ZERO_POINT"] = f"({port.encoding.zero_point[0]})"
    return facts


def _lines(content: bytes) -> str:
    starts = range(0, len(content), _BYTES_IN_A_LINE)
    lines = (content[start : start + _BYTES_IN_A_LINE].hex(" ") for start in starts)
    return "\n".join(f"0x{line.replace(' ', ',0x')}," for line in lines)
