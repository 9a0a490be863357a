"""Running build tools on the host, and giving a test a network of its own."""

import ctypes
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import program

CLONE_NEWNET = 0x40000000


def run(*command, **options):
    """The command's output; on failure, an error that shows what it said."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{done.args} failed:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
    return done.stdout


def contained(*command, **options):
    """Runs a command whose mounts and children end with it."""
    return run(program("unshare"), "--mount", "--pid", "--kill-child", "--mount-proc", *command, **options)


def in_root(root, script):
    """Runs a shell script in a Debian tree, with none of the host's settings."""
    environment = {"PATH": "/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"}
    script = f"mount -t proc proc /proc\n{script}"
    return contained("chroot", root, "sh", "-ec", script, env=environment)


@contextmanager
def private_network():
    """Moves this thread, and all that it starts, into a network namespace that has only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result):
        if result:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    with Path("/proc/thread-self/ns/net").open() as home:
        check(libc.unshare(CLONE_NEWNET))
        try:
            run(program("ip"), "link", "set", "lo", "up")
            yield
        finally:
            check(libc.setns(home.fileno(), CLONE_NEWNET))
