"""A real Jaeger with every port on loopback."""

import contextlib
from types import SimpleNamespace

import httpx

from tests.support.programs import Process, free_port, program
from tests.support.waiting import wait_until

_PORT_FLAGS = (
    "query.http-server.host-port",
    "collector.zipkin.host-port",
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
)


@contextlib.contextmanager
def running_jaeger(directory):
    """Gives its `url`, and a `zipkin_url` that takes spans as Zipkin's JSON."""
    addresses = {flag: f"127.0.0.1:{free_port()}" for flag in _PORT_FLAGS}
    query, zipkin, admin, collector, *_ = addresses.values()
    flags = [f"--{flag}={address}" for flag, address in addresses.items()]
    command = [program("jaeger-all-in-one"), *flags, f"--reporter.grpc.host-port={collector}"]
    # Otherwise it traces itself, to an agent on the default port.
    with Process(command, directory / "jaeger.log", {"JAEGER_DISABLED": "true"}) as process:

        def ready():
            process.check_running()
            return all(
                httpx.get(f"http://{each}", trust_env=False).is_success
                for each in (admin, f"{query}/api/services")
            )

        wait_until(ready, "Jaeger")
        yield SimpleNamespace(url=f"http://{query}", zipkin_url=f"http://{zipkin}/api/v2/spans")
