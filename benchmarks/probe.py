"""An HTTP client that costs next to nothing, and what the API server and scheduler would send."""

import json
import socket
import time
from urllib.parse import urlsplit

from benchmarks.realistic import stored_pod, written_pod
from tests.support.reviews import review_of


def review(number, cpu="500m"):
    pod = written_pod(f"shop-{number}", cpu=cpu)
    pod["metadata"]["managedFields"] = stored_pod("shop")["metadata"]["managedFields"]
    pod["spec"] |= {"priority": -3, "schedulerName": "default-scheduler"}
    return json.dumps(review_of(pod, namespace="default"), separators=(",", ":")).encode()


def candidates(number, names, **spec):
    """A pod whose workload has replicas and a profile, and 500 nodes as the scheduler samples them."""
    pod = stored_pod(f"shop-{number}", workload="service-4", namespace="team-4")
    del pod["metadata"]["managedFields"]  # the scheduler drops them
    pod["metadata"]["resourceVersion"] = "1"
    pod["spec"] |= spec
    start = number * 500 % len(names)
    body = {"Pod": pod, "Nodes": None, "NodeNames": (names + names)[start : start + min(500, len(names))]}
    return json.dumps(body, separators=(",", ":")).encode()


class Probe:
    def __init__(self, url):
        address = urlsplit(url)
        self._socket = socket.create_connection((address.hostname, address.port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reply = b""

    def time(self, route, body):
        """Milliseconds from the first byte sent to the last received."""
        request = b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (
            route.encode(),
            len(body),
            body,
        )
        start = time.perf_counter()
        self._socket.sendall(request)
        head, _, self.reply = self._socket.recv(2**17).partition(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].split()[0])
        while len(self.reply) < length:
            self.reply += self._socket.recv(2**17)
        elapsed = time.perf_counter() - start
        assert head.startswith(b"HTTP/1.1 200"), self.reply
        return elapsed * 1000
