"""Implement `npucore schema`."""

from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import models_json_schema

from npucore.commands.backends import backends
from npucore.config.keys import Config
from npucore.contracts.operators import Operator, Postprocess, Preprocess
from npucore.contracts.recipe import ALGORITHMS
from npucore.contracts.settings import Settings
from npucore.discovery.registry import load_backend
from npucore.domains.vision.pipeline import OPERATORS
from npucore.domains.vision.tiling import Tiling

_Schema = dict[str, Any]
_SCALAR = {"type": ["string", "number"]}


def schema() -> dict[str, Any]:
    """Return the config's JSON Schema, with its short forms and each backend's options."""
    loadable = (status.name for status in backends().backends if status.summary or status.usable)
    options = {name: load_backend(name).options for name in loadable}
    models: list[type[Settings]] = [Config, Tiling, *OPERATORS.values(), *options.values()]
    refs, whole = models_json_schema([(model, "validation") for model in dict.fromkeys(models)])
    defs: dict[str, _Schema] = whole["$defs"]

    def ref(model: type[Settings]) -> _Schema:
        return refs[model, "validation"]

    def steps(kind: type[Operator]) -> _Schema:
        of_kind = {name: step for name, step in OPERATORS.items() if issubclass(step, kind)}
        known = {name: _step(step, ref(step)) for name, step in of_kind.items()}
        # Any other name may be an extension's.
        return _one_or_many({"type": ["string", "object"], "properties": known, "maxProperties": 1})

    for model in (model for model in models if issubclass(model, Operator)):
        _relax(defs[model.__name__]["properties"], ("size", "sides", "mean", "std", "anchors"))
    row, top = defs["RowConfig"], defs["Config"]["properties"]
    _relax(row["properties"], ("target", "fuse", "cuts", "cpu_until", "boundaries"))
    _relax(top, ("metrics", "extensions", "outputs"))
    row["allOf"] = [
        {
            "if": {"properties": {"backend": {"const": name}}},
            "then": {"properties": {"options": ref(model)}},
        }
        for name, model in options.items()
    ]
    row["properties"]["backend"]["examples"] = list(options)
    defs["Quantization"]["properties"]["algorithms"]["items"]["examples"] = list(ALGORITHMS)
    del defs["DataSpec"]["properties"]["samples"]
    for key in ("calibration", "evaluation"):
        top[key]["anyOf"].append({"type": "string"})
    functions = top["functions"]
    functions["additionalProperties"] = {"anyOf": [functions["additionalProperties"], _SCALAR]}
    top["audio"]["anyOf"].append({"type": "integer"})
    top["backends"] = _one_or_many({"anyOf": [{"type": "string"}, top["backends"]["items"]]})
    top |= {"preprocess": steps(Preprocess), "postprocess": steps(Postprocess)}
    top["tiling"] = _step(Tiling, ref(Tiling))
    _add_models(defs["Config"], row["properties"])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **ref(Config), "$defs": defs}


def _add_models(config: _Schema, row_keys: _Schema) -> None:
    """Let `models` take the place of `model`, with entries that have a model's and a row's keys."""
    places = {"RowConfig": row_keys.keys() - {"name"}, "Config": config["properties"].keys()}
    keys: _Schema = {
        key: {"$ref": f"#/$defs/{place}/properties/{key}"}
        for place, own in places.items()
        for key in sorted(own)
    }
    keys["bundle"] = {"type": "string"}
    entry = {"type": ["string", "object"], "properties": keys, "additionalProperties": False}
    config["properties"]["models"] = {"type": "object", "additionalProperties": entry}
    config["oneOf"] = [{"required": config.pop("required")}, {"required": ["models"]}]


def _step(step: type[Operator], ref: _Schema) -> _Schema:
    short = ["string", "number", "array"] if step.shorthand else []
    return {"anyOf": [ref, {"type": [*short, "null"]}]}


def _relax(properties: _Schema, keys: tuple[str, ...]) -> None:
    """Let these keys take one value in place of a list."""
    for key in properties.keys() & keys:
        properties[key] = {"anyOf": [properties[key], _SCALAR]}


def _one_or_many(item: Mapping[str, Any]) -> _Schema:
    return {"anyOf": [{"type": "array", "items": item}, item]}
