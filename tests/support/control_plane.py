"""A real etcd, API server, controller manager and scheduler on loopback."""

import contextlib
import itertools
import json
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

import httpx
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sublet.model.names import NAMESPACE, SCHEDULER, SERVICE
from tests.support.kube import Kube
from tests.support.programs import ROOT, SUBLET, Process, free_port, program
from tests.support.waiting import wait_until

# No node-lifecycle controller: nodes here are only objects, and never send a heartbeat.
CONTROLLERS = "deployment,replicaset,statefulset,job,disruption,resourcequota,garbagecollector,namespace"


class Replica(Process):
    """One `sublet serve`."""

    def __init__(self, kubeconfig, log, *flags, tls_port=None, webhook_url=None, env=None):
        self.port, self.tls_port = free_port(), tls_port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.webhook_url = webhook_url or f"https://127.0.0.1:{self.tls_port}"
        ports = ["--port", self.port, "--tls-port", self.tls_port, "--tls-host", "127.0.0.1"]
        cluster = ["--kubeconfig", kubeconfig, "--webhook-url", self.webhook_url]
        super().__init__([*SUBLET, "serve", *ports, *cluster, *flags], log, env)

    def get(self, path):
        return httpx.get(self.url + path, timeout=30, trust_env=False)

    def wait_ready(self, timeout=120):
        def ready():
            self.check_running()
            assert (answer := self.get("/readyz")).is_success, answer.text
            return True

        wait_until(ready, "sublet to be ready", timeout)
        return self


class ControlPlane(contextlib.ExitStack):
    """Entering starts etcd and the API server; leaving kills all that was started through it.

    `with_kubelets` keeps the admission plugins that only a cluster with real nodes can satisfy.
    """

    def __init__(self, *api_server_flags, with_kubelets=False):
        super().__init__()
        self._api_server_flags = list(api_server_flags)
        if not with_kubelets:
            self._api_server_flags.append("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
        self._numbers = itertools.count()
        self.port, self.token = free_port(), secrets.token_hex(16)
        self.url = f"https://127.0.0.1:{self.port}"

    def __enter__(self):
        super().__enter__()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
            self.directory = Path(
                self.enter_context(tempfile.TemporaryDirectory(prefix="sublet-", dir=memory))
            )
            self.etcd_url = self._start_etcd()
            self._start_api_server()
            on_failure.pop_all()
        return self

    def run(self, name, *flags):
        return self.enter_context(Process([program(name), *flags], self._file(f"{name}.log")))

    def _file(self, name):
        return self.directory / f"{next(self._numbers)}-{name}"

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.etcd = self.run(
            "etcd",
            f"--data-dir={self.directory}/etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--quota-backend-bytes=8000000000",
            "--election-timeout=500",
            "--log-level=error",
        )
        return clients

    def _start_api_server(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        self.account_key = self.directory / "account.key"
        self.account_key.write_bytes(key)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.ca_file = self.directory / "certificates/apiserver.crt"  # valid for 127.0.0.1 and 10.0.0.1
        self.api_server = self.run(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--secure-port={self.port}",
            f"--cert-dir={self.ca_file.parent}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.account_key}",
            f"--service-account-signing-key-file={self.account_key}",
            f"--token-auth-file={self.directory}/tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            "--enable-aggregator-routing=true",  # or a webhook's Service is looked up in the host's DNS
            *self._api_server_flags,
        )
        wait_until(
            lambda: self.api_server.check_running() or (self.ca_file.parent / "apiserver.key").exists()
        )
        self.kube = self.client(self.token)
        self.kubeconfig = self.kubeconfig_for(self.token)
        self.wait_ready()

    def wait_ready(self):
        wait_until(lambda: self.api_server.check_running() or self.kube.http.get("/readyz").is_success)
        wait_until(lambda: self.kube.exists("/api/v1/namespaces/default"))

    def client(self, token):
        kube = Kube(self.url, self.ca_file, token)
        self.callback(kube.http.close)
        return kube

    def token_of(self, account, namespace=NAMESPACE, **spec):
        url = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.kube.request("POST", url, {"spec": {"expirationSeconds": 86400, **spec}})["status"][
            "token"
        ]

    def kubeconfig_for(self, token, url=None):
        cluster = {"server": url or self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        file = self._file("kubeconfig")
        file.write_text(json.dumps(config))
        return file

    def kubectl(self, *arguments, stdin=None):
        command = [
            program("kubectl"),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.directory}/cache",
        ]
        done = subprocess.run([*command, *map(str, arguments)], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def sublet(self, *arguments, stdin=""):
        """Run a command as the cluster's administrator."""
        command = [*SUBLET, *map(str, arguments), "--kubeconfig", self.kubeconfig]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def install(self):
        self.kubectl("apply", "-k", ROOT / "manifests")
        definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        wait_until(lambda: all(map(_is_established, self.kube.get(definitions)["items"])))
        # Without kubelets the service's own pods would only get in the tests' way.
        self.kube.patch(
            f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{SERVICE}", {"spec": {"replicas": 0}}
        )

    def start_controllers(self, controllers=CONTROLLERS, *flags):
        return self.run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={controllers}",
            f"--root-ca-file={self.ca_file}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            *flags,
        )

    def replica(self, *flags, kubeconfig=None, **options):
        """`sublet serve` under the shipped RBAC, started but not yet ready."""
        kubeconfig = kubeconfig or self.kubeconfig_for(self.token_of(SERVICE))
        return self.enter_context(Replica(kubeconfig, self._file("sublet.log"), *flags, **options))

    def start_sublet(self, *flags, **options):
        """A ready replica that the API server is calling."""
        replica = self.replica(*flags, **options).wait_ready()
        self.wait_admitting()
        return replica

    def wait_admitting(self):
        probe = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "probe"},
            "spec": {"priorityClassName": "koord-mid", "containers": [{"name": "app", "image": "app"}]},
        }
        wait_until(lambda: "annotations" in self.kube.create(probe, dryRun="All")["metadata"], "admission")

    def start_scheduler(self, configuration=None, kubeconfig=None):
        """A kube-scheduler; with no configuration, the cluster's default one."""
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": 5000, "burst": 5000},
        } | (configuration or {})
        configuration["clientConnection"]["kubeconfig"] = str(kubeconfig or self.kubeconfig)
        file = self._file("scheduler.json")
        file.write_text(json.dumps(configuration))
        return self.run("kube-scheduler", f"--config={file}", "--secure-port=0")

    def start_tier_scheduler(self, extender_url, **changes):
        """The shipped second scheduler, under the shipped RBAC."""
        configuration = shipped_scheduler_configuration(extender_url) | changes
        return self.start_scheduler(configuration, self.kubeconfig_for(self.token_of(SERVICE)))


def _is_established(definition):
    conditions = definition["status"]["conditions"] or ()
    return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)


def shipped_scheduler_configuration(extender_url):
    configuration = yaml.safe_load((ROOT / f"manifests/service/{SCHEDULER}.yaml").read_text())
    configuration["extenders"][0]["urlPrefix"] = extender_url
    return configuration
