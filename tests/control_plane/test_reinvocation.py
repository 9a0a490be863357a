"""We are not the only mutating webhook."""

import base64
import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from app.tls import authority
from sublet.model.tiers import BATCH_CPU, Tier
from tests.support.builders import as_pod, container, pod_manifest
from tests.support.kube import Refused
from tests.support.waiting import wait_until


class Injector(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        pod = review["request"]["object"]
        patch = [{"op": "add", "path": "/spec/containers/-", "value": container("proxy", {"cpu": "100m"})}]
        if pod["metadata"]["name"] == "stubborn":
            patch = [{"op": "add", "path": "/spec/containers/0/resources/requests/cpu", "value": "1"}]
        elif len(pod["spec"]["containers"]) > 1:
            patch = []
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        response = {
            "uid": review.pop("request")["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": encoded,
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": response}).encode())


@pytest.fixture
def injector(tmp_path):
    now = datetime.now(UTC)
    (signer,) = authority.renewed([], now, timedelta(days=1))
    serving = authority.issue_serving(signer, ["127.0.0.1"], now)
    (tmp_path / "pem").write_bytes(serving.certificate_pem + serving.key_pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    with HTTPServer(("127.0.0.1", 0), Injector) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield {
            "url": f"https://127.0.0.1:{server.server_port}",
            "caBundle": base64.b64encode(signer.certificate_pem).decode(),
        }
        server.shutdown()


def test_what_a_later_webhook_adds_is_translated_or_refused(installed, injector):
    installed.start_sublet()
    hook = {
        "name": "inject.example.com",
        "clientConfig": injector,
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
        ],
        "sideEffects": "None",
        "reinvocationPolicy": "IfNeeded",
        "admissionReviewVersions": ["v1"],
    }
    path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
    installed.kube.request("POST", path, {"metadata": {"name": "z-injector"}, "webhooks": [hook]})

    def injected():
        pod = installed.kube.create(pod_manifest(tier=Tier.BATCH), dryRun="All")
        return len(pod["spec"]["containers"]) == 2 and pod

    pod = wait_until(injected)
    assert (pod["status"]["qosClass"], as_pod(pod).requests[BATCH_CPU]) == ("BestEffort", 1100)
    with pytest.raises(Refused, match="after Sublet's webhook last saw it"):
        installed.kube.create(pod_manifest("stubborn", tier=Tier.MID), dryRun="All")
