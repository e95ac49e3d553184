"""Read a .tflite file through LiteRT's own schema."""

import importlib.util

from support.workspace import skip_unless


def require_litert(*modules):
    for module in ("ai_edge_litert", *modules):
        skip_unless(importlib.util.find_spec(module), "needs the litert and arm extras")


def read_tflite(path):
    from ai_edge_litert import schema_py_generated as schema

    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def operators_in(path):
    """The name of each operator of the first graph, or its custom code."""
    from ai_edge_litert import schema_py_generated as schema

    names = {
        number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()
    }
    model = read_tflite(path)
    codes = [model.operatorCodes[one.opcodeIndex] for one in model.subgraphs[0].operators]
    return [
        code.customCode.decode()
        if code.customCode
        else names[max(code.builtinCode, code.deprecatedBuiltinCode)]
        for code in codes
    ]
