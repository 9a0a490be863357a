"""Carries out the queues' decisions on the state in memory, where there is no cluster: in the demo."""

from msgspec.structs import replace

from sublet.cluster.events import Events, Subject
from sublet.model.pods import Pod
from sublet.model.store import Store
from sublet.queues.applications import Ask
from sublet.queues.sweep import Notice, Removal
from sublet.queues.tickets import GATE


class InMemory:
    def __init__(self, pods: Store[Pod], events: Events) -> None:
        self._pods, self._events = pods, events

    def may_act(self) -> bool:
        return True

    def has_room(self) -> bool:
        return True

    def carry_out(self, outcome: Ask | Removal | Notice) -> None:
        if isinstance(outcome, Ask):
            pod = outcome.pod
            self._pods.put(pod.key, replace(pod, gates=tuple(gate for gate in pod.gates if gate != GATE)))
            return
        self._events.record(Subject.pod(outcome.ask.pod), outcome.reason, outcome.message)
        if isinstance(outcome, Removal):
            self._pods.remove(outcome.ask.pod.key)
