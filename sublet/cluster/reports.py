"""NodeReports: each agent writes its own, and everyone else reads them all."""

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import NotFound
from sublet.model.names import API_VERSION
from sublet.model.nodes import Node
from sublet.model.report import KIND, NodeReport, ReportStatus


def report_path(node: str = "") -> str:
    return path_of(API_VERSION, "nodereports", node)


async def read_report(api: Api, node: str) -> ReportStatus | None:
    report = await api.find(report_path(node), NodeReport)
    return report.status if report else None


async def write_report(api: Api, node: Node, status: ReportStatus) -> None:
    try:
        await api.patch(report_path(node.name), [{"op": "add", "path": "/status", "value": status}], "json")
    except NotFound:
        # Owned by the node, so that the garbage collector removes the two together.
        owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}
        metadata = {"name": node.name, "ownerReferences": [owner]}
        report = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status}
        await api.create(report_path(), report)
