"""The node's usage history, and the checkpoint that carries it through a restart."""

import threading
from pathlib import Path

import structlog

from agent.state_dir import DAMAGED_HISTORY, HISTORY, write_atomically
from sublet.capacity.recorder import Recorder
from sublet.model.history import Summary
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.report import Sample

log = structlog.get_logger()


class History:
    """Without `persist`, an existing checkpoint is read and nothing is ever written."""

    def __init__(self, state_dir: Path, *, persist: bool) -> None:
        self.problems: list[str] = []
        self._file = state_dir / HISTORY
        self._persist = persist
        self._recorder = self._restore()
        self._lock = threading.Lock()  # `checkpoint` runs in a thread

    @property
    def surprised(self) -> bool:
        """Production has jumped since the last summary, so the next report should not wait."""
        return self._recorder.surprised

    def observe(self, sample: Sample, policy: ColocationPolicy) -> None:
        with self._lock:
            self._recorder.observe(sample, policy)

    def summary(self) -> Summary | None:
        with self._lock:
            return self._recorder.summary()

    def checkpoint(self) -> None:
        """Blocks, and raises OSError. The file always holds a whole checkpoint: this one or the last."""
        if not self._persist:
            return
        with self._lock:
            content = self._recorder.dump()
        write_atomically(self._file, content, durable=True)

    def _restore(self) -> Recorder:
        try:
            return Recorder.load(self._file.read_bytes())
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            problem = f"{self._file} cannot be used ({error}); {self._set_aside()}, and history starts afresh"
            log.warning("checkpoint not usable", cause=problem)
            self.problems.append(problem)
        return Recorder()

    def _set_aside(self) -> str:
        if not self._persist:
            return "it is left as it is"
        try:
            self._file.replace(self._file.with_name(DAMAGED_HISTORY))
        except OSError as error:
            return f"it cannot be set aside ({error.strerror})"
        return f"it is set aside as {DAMAGED_HISTORY}"
