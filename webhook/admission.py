"""One pod on its way through admission."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from sublet.model.errors import SubletError
from sublet.model.objects import Json, PodObject, Wire
from sublet.model.pods import Pod, read_pod


class Refusal(SubletError):
    """The pod is not admitted. The message tells its author why, and what to write instead."""


class User(Wire):
    username: str = ""
    groups: list[str] = []


@dataclass(slots=True)
class Admission:
    """`pod` has `metadata` and `spec`, with the namespace filled in and well-typed fields."""

    pod: Json
    old: Json | None = None  # set on an update
    user: User = field(default_factory=User)
    subresource: str = ""
    workload_namespace: str = ""  # set when `pod` is a workload's template, which has none of its own
    warnings: list[str] = field(default_factory=list)
    _typed: PodObject | None = None

    @property
    def namespace(self) -> str:
        return str(self.pod["metadata"]["namespace"])

    @property
    def labels(self) -> dict[str, str]:
        """For reading; write with `label`."""
        return self.pod["metadata"].get("labels") or {}

    @property
    def annotations(self) -> dict[str, str]:
        """For reading; write with `annotate`."""
        return self.pod["metadata"].get("annotations") or {}

    def label(self, key: str, value: str) -> None:
        self.pod["metadata"]["labels"] = self.labels | {key: value}

    def annotate(self, key: str, value: str) -> None:
        self.pod["metadata"]["annotations"] = self.annotations | {key: value}

    def read(self) -> Pod:
        return read_pod(self.typed())

    def typed(self) -> PodObject:
        """The steps share one reading, so it does not show their edits until `read_anew`."""
        if self._typed is None:
            self._typed = msgspec.convert(self.pod, PodObject)
        return self._typed

    def read_anew(self) -> None:
        self._typed = None


# A mutating step edits `admission.pod` in place, and may be given its own result again. Any step may refuse.
Step = Callable[[Admission], None]
