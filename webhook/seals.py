"""Proof that it was the webhook who wrote a user's name.

Our outage must not block production, so a workload or a production pod can be stored unseen, naming whom it
likes. A seal tells those names from ours afterwards. It holds within one namespace, which is where Kubernetes
draws the line too: whoever can create workloads there can already act as any of them.
"""

import hmac
import secrets

from sublet.cluster.api import Api
from sublet.cluster.queues import write_seal_secret
from sublet.cluster.secrets import Secret
from sublet.model.names import API_GROUP
from sublet.model.store import Store
from sublet.queues.config import User
from sublet.queues.tickets import write_user

SEAL = f"{API_GROUP}/user-seal"
_FORMAT = "v1"  # begins each seal, and names its key in the Secret


class Seals:
    """Replicas share the key through a Secret. Each proposes one of its own until it has seen theirs."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._seen: Secret | None = None
        self.is_shared = False
        self.store = Store[Secret]()
        self.store.listen(self._secret_changed)

    def seal(self, namespace: str, user: User) -> str:
        digest = hmac.digest(self._key, f"{namespace}/{write_user(user)}".encode(), "sha256")
        return f"{_FORMAT}:{digest[:16].hex()}"

    def holds(self, seal: str, namespace: str, user: User) -> bool:
        return hmac.compare_digest(seal.encode(), self.seal(namespace, user).encode())

    async def share(self, api: Api) -> None:
        """Write the key if the Secret has none. So one that is deleted comes back as it was."""
        if self._seen is None or not self._seen.data.get(_FORMAT):
            await write_seal_secret(api, self._seen, {_FORMAT: self._key})

    def _secret_changed(self, _: Secret | None, secret: Secret | None) -> None:
        self._seen = secret
        if secret is not None and (key := secret.data.get(_FORMAT)):
            self._key, self.is_shared = key, True
