"""A real Prometheus on loopback, filled through its remote-write receiver.

with running_prometheus(tmp_path) as server:
    server.write([({"__name__": "up", "job": "api"}, [(unix_seconds, 1.0), ...])])
"""

import contextlib
import json
import struct

import httpx
import pyarrow

from tests.support.programs import Process, free_port, program
from tests.support.waiting import wait_until


class PrometheusServer:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def write(self, series):
        """`series` is a list of (labels, samples). A series takes its samples in order of time."""
        request = b"".join(_field(1, _time_series(labels, samples)) for labels, samples in series)
        answer = httpx.post(
            f"{self.url}/api/v1/write",
            content=pyarrow.compress(request, "snappy", asbytes=True),
            headers={"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"},
            timeout=120,
            trust_env=False,
        )
        assert answer.is_success, answer.text


@contextlib.contextmanager
def running_prometheus(directory, config=None):
    """`config` adds top-level keys to prometheus.yml, such as `scrape_configs` or `rule_files`."""
    server = PrometheusServer(port := free_port())
    config_file = directory / "prometheus.yml"
    config_file.write_text(json.dumps(config or {}))
    command = [
        program("prometheus"),
        f"--config.file={config_file}",
        f"--storage.tsdb.path={directory / 'tsdb'}",
        "--storage.tsdb.retention.time=10y",
        "--storage.tsdb.min-block-duration=1y",  # also lets samples be months old
        f"--web.listen-address=127.0.0.1:{port}",
        "--web.enable-remote-write-receiver",
    ]
    with Process(command, directory / "prometheus.log") as process:

        def ready():
            process.check_running()
            return httpx.get(f"{server.url}/-/ready", trust_env=False).is_success

        wait_until(ready, "Prometheus")
        yield server


def _time_series(labels, samples):
    encoded = [
        _field(1, _field(1, name.encode()) + _field(2, labels[name].encode())) for name in sorted(labels)
    ]
    for at, value in samples:
        encoded.append(_field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(round(at * 1000))))
    return b"".join(encoded)


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
