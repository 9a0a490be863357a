"""What an extender knows beyond the ledgers. Each source of knowledge is one advisor."""

from collections.abc import Iterable, Sequence

from sublet.model.arrays import Floats, Mask, Rows
from sublet.model.pods import Pod
from sublet.model.reasons import Reason

Victims = Sequence[Sequence[Pod]]  # by candidate


class Advisor:
    """Asked once per scheduling attempt, about the candidates' `ClusterState` rows, so it must be quick.

    Rows may include `UNKNOWN_ROW`, and rows added since the advisor last sized its own columns.
    """

    weight = 1.0

    def refusals(self, pod: Pod, rows: Rows, victims: Victims = ()) -> Iterable[tuple[Reason, Mask]]:
        """Which candidates must not take this tier pod. Never asked about a production pod.

        In a preemption, each candidate is judged as it would be once its `victims` had gone.
        The scheduler shows the reason as it stands: with live numbers in it, each attempt would be a write.
        """
        return ()

    def scores(self, pod: Pod, rows: Rows) -> Floats | None:
        """From 0 (worst) to 1 (best) for each candidate, or None for no opinion about this pod."""
        return None
