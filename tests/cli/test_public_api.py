"""Check that users and plugins can import every type that they are handed."""

import compileall
import inspect
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import onnx_ir
import pytest

import npucore
from npucore import sdk, testing
from npucore.discovery import hooks

HOOKS = [hook for name, hook in vars(hooks).items() if name.startswith("npucore_")]
# Only `open_bundle` and `open_models` construct these.
PRIVATE_CONSTRUCTORS = {"LoadedBundle.__init__", "Models.__init__"}


def exported(*modules):
    return [getattr(module, name) for module in modules for name in module.__all__]


def is_ours(value):
    return getattr(value, "__module__", "").startswith("npucore.")


def public_methods(cls):
    for base in filter(is_ours, cls.__mro__):
        for name, member in list(vars(base).items()):
            function = member.fget if isinstance(member, property) else member
            function = getattr(function, "__func__", function)
            is_public = not name.startswith("_") or name.endswith("__")
            if inspect.isfunction(function) and is_public and is_ours(function):
                yield function


def classes_in(annotation):
    origin = typing.get_origin(annotation) or annotation
    if inspect.isclass(origin) and is_ours(origin):
        yield origin
    for argument in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from classes_in(argument)


def unexported_types(roots, public):
    """Return where each npucore class that is not in `public` shows in a signature of `roots`."""
    owners = [root for root in roots if inspect.isfunction(root) or inspect.isclass(root)]
    for cls in list(filter(inspect.isclass, owners)):
        owners += public_methods(cls)
    missing = {}
    for owner in owners:
        if owner.__qualname__ in PRIVATE_CONSTRUCTORS:
            continue
        for field, hint in typing.get_type_hints(owner, localns={"ir": onnx_ir}).items():
            for cls in classes_in(hint):
                if cls not in public and not field.startswith("_"):
                    missing[cls.__name__] = f"{owner.__qualname__}: {field}"
    return missing


def test_every_type_in_the_python_api_can_be_imported():
    assert unexported_types(exported(npucore, testing), exported(npucore, testing, sdk)) == {}


def test_every_type_in_the_sdk_and_the_hooks_can_be_imported_from_the_sdk():
    assert unexported_types(exported(sdk) + HOOKS, exported(sdk)) == {}


def test_a_type_that_is_left_out_is_found():
    assert unexported_types([sdk.Bundle], [sdk.Bundle]).keys() == {"Manifest"}


def test_the_submodules_need_no_import_and_declaring_a_plugin_loads_no_onnx():
    code = (
        "import sys, npucore;"
        "npucore.sdk.Backend, npucore.sdk.hookimpl, npucore.sdk.Manifest, npucore.Report;"
        "print(sorted({'onnx', 'onnx_ir', 'onnxruntime'} & sys.modules.keys()));"
        "print(npucore.testing.BackendConformance.__name__)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["[]", "BackendConformance"]


@pytest.mark.parametrize("module", [npucore, sdk])
def test_an_unknown_name_is_an_attribute_error(module):
    with pytest.raises(AttributeError, match="has no attribute 'Nothing'"):
        _ = module.Nothing


@pytest.mark.slow
def test_every_name_is_found_where_only_bytecode_ships(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    frozen = shutil.copytree(Path(npucore.__file__).parent, tmp_path / "npucore", ignore=ignored)
    compileall.compile_dir(frozen, legacy=True, quiet=1)
    for source in frozen.rglob("*.py"):
        source.unlink()
    code = (
        "import npucore; npucore.Report, npucore.sdk.Backend;"
        "print(npucore.__file__); print(*npucore.__all__, *npucore.sdk.__all__)"
    )
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    file, names = done.stdout.splitlines()
    assert Path(file) == frozen / "__init__.pyc"
    assert names.split() == [*npucore.__all__, *sdk.__all__]


def test_the_sdks_precision_is_the_enum():
    assert sdk.Precision["W8A8"] is sdk.Precision("w8a8")
    assert len(sdk.Precision) == 6
    assert next(reversed(sdk.Precision)) == "fp32"
