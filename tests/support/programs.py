"""The real programs that tests run, and the processes they start."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SUBLET = [sys.executable, "-m", "app"]
_SEARCH_PATH = os.pathsep.join([str(ROOT / ".tools/conda/bin"), os.environ["PATH"], "/usr/sbin", "/sbin"])
_ports_given = set()


def unavailable(why):
    """Skip the test, or fail it in CI, where nothing may be skipped."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def program(name):
    found = shutil.which(name, path=_SEARCH_PATH)
    if found is None:
        unavailable(f"{name} is not installed; `make tools` or the list in docs/architecture.md provides it")
    return found


def free_port():
    """From below the ephemeral range, so that no outgoing connection takes it before its server does."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


class Process:
    """A child whose output goes to `log`. It can be stopped and started again; leaving `with` kills it."""

    def __init__(self, command, log, env=None):
        self.command, self.log, self.env = [str(part) for part in command], Path(log), env or {}
        self._child = None

    def start(self):
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | self.env
            )
        return self

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def check_running(self):
        if not self.running:
            pytest.fail(f"{self.command[0]} ended:\n{self.output()[-3000:]}")

    def output(self):
        return self.log.read_text(errors="replace")

    def stop(self):
        """SIGTERM, and the exit code."""
        self._child.terminate()
        return self._child.wait(timeout=120)

    def kill(self):
        if self._child is not None:
            self._child.kill()
            self._child.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
