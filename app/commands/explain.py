"""`sublet explain`."""

import re
from collections.abc import Mapping
from itertools import compress
from typing import Annotated

import typer

from app.connected import run_connected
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
from sublet.operations.explain.node import NodeExplanation, terms_of
from sublet.operations.explain.pod import PodExplanation
from sublet.operations.explain.reading import explain_node, explain_pod
from sublet.operations.phrases import cores, cpu_and_memory

# The kinds as kubectl spells them. Our other commands print a pod as NAMESPACE/NAME, so that works too.
_NODE = re.compile(r"(nodes?|no)/(?P<name>\w[\w.-]*)", re.IGNORECASE)
_POD = re.compile(r"(pods?|po)/((?P<namespace>[\w-]+)/)?(?P<name>\w[\w.-]*)", re.IGNORECASE)


def command(
    subject: Annotated[list[str], typer.Argument(metavar="node/NAME | pod/NAME")],
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a node offers what it does, or why a pod was translated, waits, is throttled or was evicted."""
    text = "/".join(subject)
    if match := _NODE.fullmatch(text):
        name = match["name"]
        node = run_connected(kubeconfig, context, lambda api: explain_node(api, name))
        (print_json if output is Format.JSON else _print_node)(node)
    elif match := _POD.fullmatch(text):
        name, namespace = match["name"], match["namespace"] or namespace
        pod = run_connected(
            kubeconfig, context, lambda api: explain_pod(api, namespace or api.namespace, name, _judge)
        )
        (print_json if output is Format.JSON else _print_pod)(pod)
    else:
        raise SubletError(f"cannot explain {quoted(text)}; write node/NAME, or pod/NAME -n NAMESPACE")


def _judge(inputs: Inputs, pod: Pod, now: float) -> Mapping[str, Reason]:
    """The real extender's refusals. It is built here because `sublet` may not import `extender`."""
    state, names = inputs.state, list(inputs.state.nodes)
    extender = Extender(state)
    extender.advisors.append(LoadAdvisor(Book(inputs), lambda: now))
    _, refused = extender.judge(pod, Ledgers(state, state.rows_of(names)))
    return {name: reason for reason, mask in refused for name in compress(names, mask)}


def _print_node(explanation: NodeExplanation) -> None:
    print(f"node/{plain(explanation.breakdown.node)}\n")
    print_findings(explanation.findings)
    print()
    print_table(("term", "cpu", "memory", ""), terms_of(explanation.breakdown))
    if explanation.ls_used is not None:
        used = cpu_and_memory(explanation.ls_used.cpu_milli, explanation.ls_used.memory_bytes)
        print(f"\nIts LS pods use {used}.\n")
    if explanation.ls_pods:
        print_table(
            ("pod", "cpu used", "requested", "memory used", "requested", "throttled", "waiting"),
            (
                (
                    each.pod,
                    *(cores(amount.cpu_milli) for amount in (each.used, each.requested)),
                    *(approximate_bytes(amount.memory_bytes) for amount in (each.used, each.requested)),
                    *(f"{percent}%" for percent in (each.throttled_percent, each.waiting_percent)),
                )
                for each in explanation.ls_pods
            ),
        )


def _print_pod(explanation: PodExplanation) -> None:
    print(plain(f"pod {explanation.pod}: {explanation.state}\n"))
    print_findings(explanation.findings)
