"""`sublet doctor`."""

import typer

from app.connected import run_connected
from app.findings import print_findings
from app.options import Context, Format, Kubeconfig, Namespace, Output
from app.output import print_json
from sublet.operations.doctor.examination import examine
from sublet.operations.findings import Level


def command(
    namespace: Namespace = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check what works on this cluster, changing nothing. Exits with 1 if something is broken.

    The webhook is tested with a dry run of a pod in the namespace.
    """
    findings = run_connected(kubeconfig, context, lambda api: examine(api, namespace or api.namespace))
    if output is Format.JSON:
        print_json(findings)
    else:
        print_findings(findings, with_levels=True)
    if any(finding.level is Level.BROKEN for finding in findings):
        raise typer.Exit(1)
