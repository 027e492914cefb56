"""Runs its arguments (in JSON: a command, or Python as text) in a Python that lacks what Windows or macOS lacks.

It prints each one's exit status and output. A kernel that calls the C library counts as one that would not link.
"""

import contextlib
import importlib
import io
import json
import os
import select
import selectors
import signal
import socket
import sys
import traceback

# They choose their ways by the platform as they are imported, and are not what is being tried.
LIBRARIES = "asyncio multiprocessing.connection numba numba.cpython.mathimpl psutil rich.console scipy.io typer zmq"
POSIX_MODULES = "fcntl grp pty pwd resource termios tty serial serial.tools.list_ports"
LINUX_NAMES = {
    os: "O_PATH SCHED_RESET_ON_FORK memfd_create sched_getaffinity sched_getparam sched_getscheduler "
    "sched_setaffinity sched_setscheduler waitid",
    signal: "SIGPWR",
    socket: "SO_PEERCRED TCP_KEEPIDLE",
}
POSIX_NAMES = {
    os: "O_CLOEXEC O_NOCTTY O_NOFOLLOW O_NONBLOCK chown fork geteuid getuid killpg openpty pread pwrite set_blocking "
    "statvfs",
    select: "POLLHUP POLLIN POLLOUT poll",
    selectors: "PollSelector",
    signal: "SIGALRM SIGBUS SIGCONT SIGHUP SIGKILL SIGQUIT SIGTSTP SIGTTOU SIGUSR1 SIGUSR2 pthread_sigmask",
    socket: "AF_UNIX MSG_DONTWAIT MSG_NOSIGNAL SCM_RIGHTS",
}


def become(system):
    import platformdirs

    for name in LIBRARIES.split():
        importlib.import_module(name)
    os.environ.setdefault("RTSIM_CACHE", str(platformdirs.user_cache_path("rtsim")))
    for names in (LINUX_NAMES, POSIX_NAMES) if system == "win32" else (LINUX_NAMES,):
        for module, text in names.items():
            for name in text.split():
                delattr(module, name)
    if system == "win32":
        sys.modules.update(dict.fromkeys(POSIX_MODULES.split()))
    from numba.core.types import ExternalFunction

    from rtsim.native import fingerprint

    def describe(value, *rest, original=fingerprint._describe):
        assert not isinstance(value, ExternalFunction), f"a kernel links {value.symbol}"
        return original(value, *rest)

    fingerprint._describe = describe

    class Sys:
        platform = system

        def __getattr__(self, name):
            return getattr(sys, name)

    # Only rtsim is told, since a library that believed it would ask for that system's own modules.
    builtins, real_import = sys.modules["builtins"], __import__

    def importing(name, scope=None, *rest, **options):
        ours = name == "sys" and str((scope or {}).get("__name__")).startswith("rtsim")
        return Sys() if ours else real_import(name, scope, *rest, **options)

    builtins.__import__ = importing
    for name, module in list(sys.modules.items()):
        if name.startswith("rtsim") and hasattr(module, "sys"):
            module.sys = Sys()


def run(arguments):
    from rtsim.cli import main

    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(output):
        try:
            exec(arguments, {}) if isinstance(arguments, str) else main(arguments)
        except SystemExit as ended:
            return ended.code, output.getvalue()
        except Exception:
            return None, traceback.format_exc()
    return 0, output.getvalue()


if __name__ == "__main__":
    become(sys.argv[1])
    print(json.dumps([run(json.loads(arguments)) for arguments in sys.argv[2:]]))
