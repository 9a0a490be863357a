"""What the API last said of this node, kept on disk so that the agent can start without the API server."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import structlog

from agent.pods import BoundPod, read_bound_pod
from agent.state_dir import write_atomically
from sublet.model.errors import SubletError
from sublet.model.objects import NodeObject, PodObject

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Snapshot:
    node: NodeObject
    pods: list[BoundPod]
    policy: dict[str, str]  # the last good text of each key


class _Stored(msgspec.Struct):
    version: Literal[1]
    node: NodeObject
    pods: list[msgspec.Raw]
    policy: dict[str, str]


def write_snapshot(file: Path, snapshot: Snapshot) -> None:
    pods = [msgspec.Raw(each.source) for each in snapshot.pods]
    write_atomically(file, msgspec.json.encode(_Stored(1, snapshot.node, pods, snapshot.policy)))


def read_snapshot(file: Path, node_name: str) -> Snapshot | None:
    """None if there is none, or it is damaged, or it is another node's."""
    try:
        stored = msgspec.json.decode(file.read_bytes(), type=_Stored)
        pods = [read_bound_pod(msgspec.json.decode(pod, type=PodObject)) for pod in stored.pods]
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError, SubletError) as error:
        log.warning("snapshot unreadable; waiting for the API server", file=str(file), cause=str(error))
        return None
    return Snapshot(stored.node, pods, stored.policy) if stored.node.metadata.name == node_name else None
