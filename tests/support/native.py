"""Builds of the native runtime, which the workers of one test run share, and ways to call them."""

import importlib.util
import os
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

import numpy as np
from filelock import FileLock

import npucore
from support.exported import description_of
from support.workspace import skip_unless

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests" / "native" / "programs"
TOOLS = Path(f"{sys.prefix}-native")
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_ARM_CORE = """processor : {}
Features : fp asimd
CPU implementer : 0x41
CPU architecture: 8
CPU variant : 0x3
CPU part : 0xd0c
CPU revision : 1

"""
_CROSS = {
    "arm64": ("Linux", "aarch64-linux-gnu-g++"),
    "windows": ("Windows", "x86_64-w64-mingw32-g++-posix"),
}


def call(*command, **options):
    """Run a command that must succeed, and return what it printed."""
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def attempt(*command, **options):
    """Run a command that may fail, but must not crash or trouble a sanitizer."""
    # The vendor's libraries keep memory at exit. A leak through our own frames is still reported.
    suppressions = PROGRAMS / "vendor_leaks.txt"
    environment = os.environ | {"LSAN_OPTIONS": f"suppressions={suppressions}:print_suppressions=0"}
    words = list(map(str, command))
    done = subprocess.run(
        words, capture_output=True, text=True, errors="replace", env=environment, **options
    )
    assert done.returncode >= 0, done.stderr
    assert "Sanitizer" not in done.stderr, done.stderr
    assert "runtime error:" not in done.stderr, done.stderr
    return done


def package_folder(name):
    return Path(importlib.util.find_spec(name).origin).parent


def library_in(package):
    return next(package.glob("capi/libonnxruntime.so.*"))


def qemu_in(root):
    """Return the command that runs an arm64 program, and looks in `root` for each file first."""
    if not root.exists():
        shutil.copytree("/usr/aarch64-linux-gnu/lib", root / "lib", symlinks=True)
        (root / "proc").mkdir()
        # ONNX Runtime crashes on the x86 description of this machine's cores.
        count = Path("/proc/cpuinfo").read_text().count("processor\t")
        (root / "proc/cpuinfo").write_text("".join(map(_ARM_CORE.format, range(count))))
    return ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", root]


class Toolkit:
    def __init__(self, folder):
        skip_unless((TOOLS / "ready").exists(), "run `make native-tools`")
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.qnn = package_folder("onnxruntime_qnn")
        self.oldest = library_in(TOOLS / "oldest" / "onnxruntime")
        self.headers = TOOLS / "headers/include/onnxruntime/core/session"

    def once(self, name, make):
        """Return a folder that `make` has filled, in this worker or in another."""
        folder = self.folder / name
        with FileLock(self.folder / f"{name}.lock"):
            if not (folder / "made").exists():
                folder.mkdir(exist_ok=True)
                make(folder)
                (folder / "made").touch()
        return folder

    @cached_property
    def sources(self):
        """The sources as a user gets them, with an install of ONNX Runtime beside them."""

        def export(folder):
            npucore.export(ROOT / "tests/release/0bce145/demo/ort", folder / "app")
            (folder / "onnxruntime/lib").mkdir(parents=True, exist_ok=True)
            (folder / "onnxruntime/include").symlink_to(self.headers)
            library = library_in(package_folder("onnxruntime"))
            (folder / "onnxruntime/lib" / library.name).symlink_to(library)

        return self.once("sources é", export) / "app"

    def build(self, kind):
        """Return the build folder of "release", "sanitized", "arm64" or "windows"."""
        flags = ["-Werror", *(["-g1", *SANITIZERS] if kind == "sanitized" else [])]
        settings = [f"-DCMAKE_CXX_FLAGS={' '.join(flags)}"]
        if kind != "release":  # One unoptimised unit compiles several times faster.
            settings += ["-DCMAKE_BUILD_TYPE=None", "-DCMAKE_UNITY_BUILD=ON"]
            settings.append("-DCMAKE_UNITY_BUILD_BATCH_SIZE=0")
        if kind in _CROSS:
            system, compiler = _CROSS[kind]
            settings += [f"-DCMAKE_SYSTEM_NAME={system}", f"-DCMAKE_CXX_COMPILER={compiler}"]
        prefix = f"-DCMAKE_PREFIX_PATH={self.sources.parent / 'onnxruntime'}"

        def make(folder):
            call("cmake", "-S", self.sources, "-B", folder, prefix, *settings)
            call("cmake", "--build", folder, "--parallel", "2")

        return self.once(kind, make)

    def compile(self, source, program, *flags, kind="sanitized"):
        """Build a C or C++ program against the library."""
        library = self.build(kind)
        compiler = ["gcc", "-std=c99"] if source.suffix == ".c" else ["g++", "-std=c++17"]
        if kind == "arm64":
            compiler[0] = f"aarch64-linux-gnu-{compiler[0]}"
        call(
            *(*compiler, "-Wall", "-Werror", *(SANITIZERS if kind == "sanitized" else ["-O2"])),
            *(source, "-o", program, f"-I{self.sources / 'include'}", *flags, "-pthread"),
            *(f"-L{library}", "-lnpucore", f"-Wl,-rpath,{library}"),
        )
        return program

    def runner(self, app, kind="sanitized"):
        return [self.build(kind) / "npucore-run", app / "model", "--providers", self.qnn]

    def java(self, *more_classes):
        def make(folder):
            sources = [*self.sources.glob("java/npucore/*.java"), *PROGRAMS.glob("*.java")]
            # Android takes Java 8.
            call(
                "javac", "--release", "8", "-Xlint:all,-options", "-Werror", "-d", folder, *sources
            )

        classes = os.pathsep.join(map(str, [self.once("classes", make), *more_classes]))
        return [
            "java",
            "-Xcheck:jni",
            f"-Djava.library.path={self.build('release')}",
            "-cp",
            classes,
        ]

    def run_in_c(self, app, inputs, *flags, kind="sanitized"):
        """Return the bytes of each output. The samples are on the first axis of `inputs`."""
        files = write_inputs(app, inputs)
        pairs = [word for name, file in files.items() for word in ("--input", f"{name}={file}")]
        count = len(next(iter(inputs.values())))
        call(*self.runner(app, kind), *pairs, "--samples", count, "--output", app / "got", *flags)
        return read_outputs(app / "got")

    def run_in_java(self, app, inputs):
        names = [
            tensor["name"] for tensor in description_of(app)["builds"][0]["stages"][0]["inputs"]
        ]
        files = write_inputs(app, inputs)
        (app / "java-got").mkdir(exist_ok=True)
        arguments = [app / "model", self.qnn, app / "java-got", *(files[name] for name in names)]
        assert "WARNING" not in call(*self.java(), "RunSamples", *arguments)
        return read_outputs(app / "java-got")


def write_inputs(app, inputs):
    files = {name: app / f"input-{index}.raw" for index, name in enumerate(inputs)}
    for name, array in inputs.items():
        files[name].write_bytes(np.asarray(array).tobytes())
    return files


def read_outputs(folder):
    files = sorted(folder.glob("*.raw"), key=lambda file: int(file.stem))
    return [file.read_bytes() for file in files]


def bytes_of(result):
    return [array.tobytes() for array in result.arrays.values()]


def deployed(workspace, row, export=(), **keys):
    """Build and export one row, and return its bundle and the export's folder."""
    (result,) = npucore.build(workspace.config(row, **keys), workspace.out).results
    assert result.error is None, result.error
    bundle, app = workspace.out / result.bundle, workspace.path / "app"
    npucore.export(bundle, app, **dict(export))
    return bundle, app
