"""What admission leaves on a pod: what was asked for, and which rule applied."""

from collections.abc import Mapping

import msgspec

from sublet.model.names import ADMISSION_ANNOTATION
from sublet.model.objects import Requirements, Wire
from sublet.model.tiers import JoinedBy

FORMAT_VERSION = 1


class AdmissionRecord(Wire):
    """A pod's author can write one too, so nothing may grant a pod more on the strength of it."""

    version: int
    rule: JoinedBy = JoinedBy.DEFAULT
    asked: dict[str, Requirements] = {}  # by container, before translation
    asked_for_pod: Requirements | None = None  # `spec.resources`, before translation
    defaulted: list[str] = []  # tier resources charged at the default
    injected_cpu_limit: str | None = None  # the container that got it
    profiles: list[str] = []
    passed_over: list[str] = []  # profiles that matched, and lost their draw
    relabelled: dict[str, tuple[str | None, str]] = {}  # each label that admission set: (before, after)


_decoder = msgspec.json.Decoder(AdmissionRecord)


def read_record(annotations: Mapping[str, str]) -> AdmissionRecord | None:
    try:
        text = annotations.get(ADMISSION_ANNOTATION)
        return _decoder.decode(text) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None
