"""The fork server imports numpy, onnx and npucore once, and forks whenever a test needs a process.

Imports are most of the life of a small worker or stand-in tool. A fork is still a real process, so
it crashes, hangs and is killed as any other. `support.launching` decides when it is used.
"""

import atexit
import gc
import importlib
import io
import marshal
import os
import pkgutil
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress

# No vendor's library belongs here: each must load, and fail, in the worker that asks for it.
_LIBRARIES = ["numpy.random", "onnx.reference", "onnx_ir", "onnxruntime"]
_PACKAGES = ["npucore", "npucore_ort", "npucore_qualcomm", "npucore_qnn", "npucore_snpe"]
_PACKAGES += ["npucore_ascend"]
# These run a command, read the terminal's settings or need an extra as they are imported.
_NOT_PRELOADED = ("__main__", "cli", "dask_")


def _preload(name):
    module = importlib.import_module(name)
    for inner in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not inner.name.startswith(_NOT_PRELOADED):
            # A broken module fails again in the fork that needs it, where the test shows why.
            with suppress(Exception):
                _preload(f"{name}.{inner.name}")


def _import_path():
    return [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]


def _take_over(connection):
    """Give this fork the client's streams and settings, and return the code to run."""
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection, connection.makefile("rb") as request:
        code, sys.argv, folder, environment, group = marshal.load(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.setpgid(0, group)
    os.chdir(folder)
    standard_path = [entry for entry in sys.path if entry not in _import_path()]
    os.environb.clear()
    os.environb.update(environment)
    sys.path[:] = dict.fromkeys(_import_path() + standard_path)
    importlib.invalidate_caches()
    tempfile.tempdir = None
    encoding = os.environ.get("PYTHONIOENCODING")
    sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)), encoding)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(number, "w", False), encoding, errors, write_through=True)
        for number, errors in [(1, "strict"), (2, "backslashreplace")]
    )
    return code


def _run(code):
    """Run `code` as the interpreter would, and return the exit code."""
    try:
        exec(code, {"__name__": "__main__"})
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        threading._shutdown()
        atexit._run_exitfuncs()
    return 0


def _serve(listener):
    """Fork for each client until standard input closes. A fork and its client end together."""
    wakeup, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    clients = {}
    while True:
        events = select.poll()
        for source in (sys.stdin, listener, wakeup):
            events.register(source, select.POLLIN)
        for client in clients.values():
            events.register(client, select.POLLHUP)
        ready = dict(events.poll())
        for pid, client in list(clients.items()):
            if client.fileno() in ready or sys.stdin.fileno() in ready:
                os.kill(pid, signal.SIGKILL)
                clients.pop(pid).close()
        if sys.stdin.fileno() in ready:
            return
        if wakeup.fileno() in ready:
            wakeup.recv(4096)
            _report_exits(clients)
        if listener.fileno() in ready:
            client, _ = listener.accept()
            if pid := os.fork():
                clients[pid] = client
            else:
                _be_the_fork(client, [listener, wakeup, wakeup_writer, *clients.values()])


def _report_exits(clients):
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG):
            exit_code = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
            if client := clients.pop(ended.si_pid, None):
                with client, suppress(OSError):
                    client.sendall(str(exit_code).encode())


def _be_the_fork(client, inherited):
    exit_code = 1
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for connection in inherited:
            connection.close()
        exit_code = _run(_take_over(client))
    finally:
        os._exit(exit_code)


def main(listener_fd, *worker_command):
    """Serve on the inherited socket. A forked command starts workers by `worker_command`."""
    listener = socket.socket(fileno=int(listener_fd))
    # A run that starts no process should not pay for the imports.
    if sys.stdin in select.select([sys.stdin, listener], [], [])[0]:
        return
    gc.disable()
    for name in _PACKAGES:
        _preload(name)
    for name in _LIBRARIES:
        importlib.import_module(name)
    importlib.import_module("npucore.host.worker").WORKER_COMMAND = worker_command
    # The collector would otherwise write to every object, and so copy its page in each fork.
    gc.freeze()
    gc.enable()
    _serve(listener)


if __name__ == "__main__":
    main(*sys.argv[1:])
