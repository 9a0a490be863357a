"""The recorded usage that the replay benchmarks run on, as whole series that can be dealt out to nodes."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sublet.capacity.replay.files import columns_of, read_samples, samples_of
from sublet.capacity.replay.generated import generated_table
from sublet.capacity.replay.recording import DEFAULT_NODE_SIZE, Pods, build_recording

NODE = np.array(DEFAULT_NODE_SIZE)
NOMINAL_REQUEST = (4000.0, 16.0 * 2**30)  # for recordings that have none


class Pool(NamedTuple):
    """Workloads that are there for nine tenths of the time, use some CPU for half of it, and fit a node."""

    times: np.ndarray
    step_s: float
    usage: np.ndarray  # [step, workload, resource]; a gap repeats the sample before it
    requests: np.ndarray  # [workload, resource]


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "files", nargs="*", type=Path, help="usage as for `sublet replay`; else generated usage"
    )
    parser.add_argument("--seed", type=int, default=0)
    return parser


def load_pool(path):
    samples = samples_of(columns_of(generated_table(300, days=14))) if path is None else read_samples(path)
    recording = build_recording(samples, request=NOMINAL_REQUEST)
    usage = np.zeros((len(recording.times), len(recording.workloads), 2), np.float32)
    requests, present = np.zeros(usage.shape[1:]), np.zeros(usage.shape[1])
    for step, (_, pods) in enumerate(recording.steps()):
        usage[step] = usage[step - 1]
        usage[step, pods.workload], requests[pods.workload] = pods.usage, pods.requests
        present[pods.workload] += 1
    kept = (
        (present > 0.9 * len(usage))
        & ((usage[..., 0] > 0).mean(axis=0) > 0.5)
        & (requests <= NODE).all(axis=1)
    )
    return Pool(recording.times, recording.step_s, usage[:, kept], requests[kept])


def deal(pool, nodes, random, size=NODE):
    """Fill each node with workloads drawn at random, until no other fits. Nodes may share a workload."""
    workloads, node_rows = [], []
    for node in range(nodes):
        free = size.copy()
        for workload in random.permutation(len(pool.requests)):
            if (pool.requests[workload] <= free).all():
                free -= pool.requests[workload]
                workloads.append(workload)
                node_rows.append(node)
    workloads = np.array(workloads)
    ids = np.arange(len(workloads))
    return Pods(ids, workloads, np.array(node_rows), pool.usage[0, workloads], pool.requests[workloads])


def show(figure, value, target="", met=None):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"  {figure:<64}{value:>9.2f}   {target:<14}{verdict}".rstrip(), flush=True)
