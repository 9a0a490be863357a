"""`sublet explain`."""

from collections.abc import Mapping
from itertools import compress
from typing import Annotated

import typer

from app.asking import ask
from app.findings import print_findings
from app.options import Context, Format, Kubeconfig, Namespace, Output
from app.output import plain, print_json, print_table
from extender.ledgers import Ledgers
from extender.load import LoadAdvisor
from extender.verbs import Extender
from sublet.capacity.book import Book
from sublet.capacity.inputs import Inputs
from sublet.model.errors import SubletError, quoted
from sublet.model.pods import Pod
from sublet.model.quantity import approximate_bytes
from sublet.model.reasons import Reason
from sublet.operations.explain import explain_node, explain_pod
from sublet.operations.node_story import NodeStory, terms_of
from sublet.operations.phrases import both, cores
from sublet.operations.pod_story import PodStory

_NODE, _POD = ("node", "nodes", "no"), ("pod", "pods", "po")


def command(
    subject: Annotated[list[str], typer.Argument(metavar="node/NAME | pod/NAME")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a node offers what it does, or why a pod was translated, waits, is throttled or was evicted."""
    kind, _, name = "/".join(subject).partition("/")
    if kind.lower() not in _NODE + _POD or name in ("", ".", "..") or "/" in name:
        raise SubletError(
            f"cannot explain {quoted(' '.join(subject))}; write node/NAME, or pod/NAME -n NAMESPACE"
        )
    if kind.lower() in _NODE:
        node = ask(kubeconfig, context, lambda api: explain_node(api, name))
        (print_json if output is Format.JSON else _print_node)(node)
    else:
        pod = ask(kubeconfig, context, lambda api: explain_pod(api, namespace or api.namespace, name, _judge))
        (print_json if output is Format.JSON else _print_pod)(pod)


def _judge(inputs: Inputs, pod: Pod, now: float) -> Mapping[str, Reason]:
    state, names = inputs.state, list(inputs.state.nodes)
    extender = Extender(state)
    extender.advisors.append(LoadAdvisor(Book(inputs), lambda: now))
    _, refused = extender.judge(pod, Ledgers(state, state.rows_of(names)))
    return {name: reason for reason, mask in refused for name in compress(names, mask)}


def _print_node(story: NodeStory) -> None:
    print(f"node/{plain(story.breakdown.node)}\n")
    print_findings(story.findings)
    print()
    print_table(("term", "cpu", "memory", ""), terms_of(story.breakdown))
    if story.ls_used is not None:
        print(f"\nIts LS pods use {both(story.ls_used.cpu_milli, story.ls_used.memory_bytes)}.\n")
    if story.ls_pods:
        print_table(
            ("pod", "cpu used", "requested", "memory used", "requested", "throttled", "waiting"),
            (
                (
                    each.pod,
                    *(cores(amount.cpu_milli) for amount in (each.used, each.requested)),
                    *(approximate_bytes(amount.memory_bytes) for amount in (each.used, each.requested)),
                    *(f"{percent}%" for percent in (each.throttled_percent, each.waiting_percent)),
                )
                for each in story.ls_pods
            ),
        )


def _print_pod(story: PodStory) -> None:
    print(plain(f"pod {story.pod}: {story.state}\n"))
    print_findings(story.findings)
