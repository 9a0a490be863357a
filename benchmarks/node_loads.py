"""The programs that the agent's benchmarks run inside cgroups: `serve`, `cpu` and `memory`."""

import json
import random
import sys
import time
import zlib

REQUEST_SECONDS = 0.001
BURST_SECONDS = 0.2
WORKING_SET = memoryview(bytes(range(256)) * 2**15)  # 8 MiB, so that a neighbour's cache misses are felt
CHUNK = 2**16


def work(chunks, start=0):
    for index in range(start, start + chunks):
        offset = index * CHUNK % len(WORKING_SET)
        zlib.crc32(WORKING_SET[offset : offset + CHUNK])


def chunks_per_request():
    """A request is a fixed amount of work, not of time."""
    start = time.thread_time()
    work(8192)
    return round(8192 * REQUEST_SECONDS / (time.thread_time() - start))


def arrivals(seed, load, bursty, seconds):
    """Poisson. A bursty load is two and a half times the mean in every third span, and a quarter between."""
    rng, at = random.Random(seed), 0.0
    while at < seconds:
        yield at
        factor = (2.5 if int(at / BURST_SECONDS) % 3 == 0 else 0.25) if bursty else 1
        at += rng.expovariate(load * factor / REQUEST_SECONDS)


def serve():
    """Open loop: a request's latency runs from when it was due, so a stall delays all that come during it."""
    for line in sys.stdin:
        order = json.loads(line)
        chunks, polls, latencies, start = order.pop("chunks"), order.pop("polls"), [], time.perf_counter()
        for number, due in enumerate(arrivals(**order)):
            while (early := start + due - time.perf_counter()) > 0:
                if not polls:
                    time.sleep(early)
            work(chunks, number * chunks)
            latencies.append(time.perf_counter() - start - due)
        print(json.dumps(latencies), flush=True)


def cpu():
    while True:
        pass


def memory():
    source, target = bytearray(b"x" * 2**26), bytearray(2**26)
    while True:
        target[:] = source


if __name__ == "__main__":
    {"serve": serve, "cpu": cpu, "memory": memory}[sys.argv[1]]()
