"""Each setup boots once, and its tests share the node in the order of their files' names:
from a cold start to the uninstall. Any of them can also run alone.
"""

import os
import platform
import tempfile
from pathlib import Path

import pytest

from tests.node.harness import debian, disk
from tests.node.harness.guest import SETUPS
from tests.node.harness.node import start_node
from tests.support.programs import unavailable


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.node)
    item.add_marker(pytest.mark.timeout(1800))  # the first one builds the guest


def pytest_generate_tests(metafunc):
    if "node" in metafunc.fixturenames:
        setups = getattr(metafunc.module, "SETUPS", SETUPS)
        metafunc.parametrize("node", setups, indirect=True, ids=str, scope="session")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception:
        item.add_report_section("call", "node", item.funcargs["node"].diagnosis())
        raise


@pytest.fixture(scope="session")
def guest_disk():
    if os.geteuid() or platform.machine() != "x86_64":
        unavailable("building the guest takes root on an x86-64 Debian machine")
    debian.CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=debian.CACHE) as folder:
        yield disk.build(Path(folder))


@pytest.fixture(scope="session")
def node(request, guest_disk):
    with start_node(guest_disk, request.param) as node:
        yield node
