"""The node's usage history, and the checkpoint that carries it through a restart."""

import os
import threading
from pathlib import Path

import structlog

from sublet.capacity.recorder import Recorder
from sublet.model.history import Summary
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.report import Sample

log = structlog.get_logger()


class History:
    """Without `persist`, an existing checkpoint is read and nothing is ever written."""

    def __init__(self, state_dir: Path, *, persist: bool) -> None:
        self.problems: list[str] = []
        self._file = state_dir / "history.checkpoint"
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
        self._file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self._file.with_suffix(".new")
        try:
            with unfinished.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # unlike the agent's other state, this must outlive a host crash
            unfinished.replace(self._file)
        finally:
            unfinished.unlink(missing_ok=True)

    def discard(self) -> None:
        """Leave nothing on the node."""
        if self._persist:
            for suffix in (".checkpoint", ".new", ".damaged"):
                self._file.with_suffix(suffix).unlink(missing_ok=True)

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
            return f"it is set aside as {self._file.replace(self._file.with_suffix('.damaged')).name}"
        except OSError as error:
            return f"it cannot be set aside ({error.strerror})"
