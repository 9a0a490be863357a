"""What the container runtime does, learnt from the cgroups that it has set up."""

from agent.kernel.knobs import Knob, Knobs
from agent.pods import RunningPod
from agent.values.kubelet import weight
from sublet.model.tiers import CPU


class WeightFormula:
    """Runtimes turn a request into a v2 weight in two ways, and Mid+LS is to weigh as production does."""

    def __init__(self, knobs: Knobs) -> None:
        self.curved = False
        self._knobs = knobs
        self._witness_created_at = 0.0

    def learn_from(self, running: RunningPod) -> None:
        """The youngest production pod decides: older ones may date from before a runtime upgrade."""
        if not running.pod.is_production or running.pod.created_at < self._witness_created_at:
            return
        for cgroup, container in running.named.items():
            request, held = container.requests.get(CPU, 0), self._knobs.read(cgroup, Knob.WEIGHT)
            fits = [each for each in (False, True) if held == str(weight(request, v1=False, curved=each))]
            if len(fits) == 1:
                self.curved, self._witness_created_at = fits[0], running.pod.created_at
