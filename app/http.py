"""The FastAPI application, and who may call what."""

from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import Receive, Scope, Send

from app.hot_routes import HotRoute
from app.service import Service
from extender import verbs
from webhook import review

# What answers a caller that is neither on loopback nor holds a client certificate.
PUBLIC_PATHS = frozenset({"/mutate", "/validate", "/healthz", "/readyz", "/metrics"})

_REVIEW_BYTES = 8 * 2**20  # an update holds two objects of up to 3 MiB
_EXTENDER_BYTES = 64 * 2**20  # whole nodes, where the scheduler is not told that we cache them
_POD = {
    "metadata": {"name": "web", "namespace": "default"},
    "spec": {"priorityClassName": "koord-mid", "containers": [{"name": "app", "resources": {}}]},
}
_REVIEW = {"request": {"uid": "1", "operation": "CREATE", "object": _POD}}
_CANDIDATES = {"Pod": _POD, "NodeNames": ["node-1", "node-2"]}
_VICTIMS = {"Pod": _POD, "NodeNameToMetaVictims": {"node-1": {"Pods": [{"UID": "1"}]}}}


class Application(FastAPI):
    def __init__(self, service: Service) -> None:
        super().__init__(title="Sublet", version=version("sublet"), redoc_url=None)
        self.draining = False
        self._service = service
        self._hot = {route.path: route for route in _hot_routes(service)}
        for route in self._hot.values():
            body = {"content": {"application/json": {"schema": {"type": "object"}, "example": route.example}}}
            self.post(route.path, summary=route.summary, openapi_extra={"requestBody": body})(
                _answered_earlier
            )
        self.get("/healthz", summary="Fails once a background loop has died")(self._health)
        self.get("/readyz", summary="Whether this replica can answer")(self._readiness)
        self.get("/metrics", summary="Prometheus metrics")(_metrics)
        self.include_router(service.routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if path not in PUBLIC_PATHS and not scope.get("state", {}).get("trusted", True):
            message = "this route needs a client certificate, or a port-forward to the plain port\n"
            await PlainTextResponse(message, 403)(scope, receive, send)
        elif path in self._hot and scope["method"] == "POST":
            await self._hot[path].serve(scope, receive, send, last=self.draining)
        else:
            await super().__call__(scope, receive, send)

    async def _health(self) -> Response:
        return _verdict([f"the loop {name!r} has died" for name in self._service.dead_loops])

    async def _readiness(self) -> Response:
        waiting = [f"waiting until it {name}" for name in self._service.unmet_conditions]
        return _verdict(["shutting down"] if self.draining else waiting)


def _hot_routes(service: Service) -> list[HotRoute]:
    reviewer, extender = service.part(review.Reviewer), service.extender

    def admission(path: str, summary: str, answer: review.Answer) -> HotRoute:
        async def when_synced(body: bytes) -> tuple[int, bytes]:
            # Not a denial: the registration's failure policy decides, and lets production through.
            return (
                await answer(body) if service.synced.is_set() else review.refusal(body, "not ready yet", 503)
            )

        return HotRoute(path, summary, _REVIEW, when_synced, review.refusal, _REVIEW_BYTES)

    scheduling = (verbs.refusal, _EXTENDER_BYTES)
    return [
        admission("/mutate", "Translate a pod to its tier", reviewer.mutate),
        admission("/validate", "Refuse a pod that breaks the tiers' rules", reviewer.validate),
        HotRoute("/filter", "The nodes that may take a pod", _CANDIDATES, extender.filter, *scheduling),
        HotRoute("/prioritize", "Score nodes for a pod", _CANDIDATES, extender.prioritize, *scheduling),
        HotRoute("/preempt", "The victims that a pod may displace", _VICTIMS, extender.preempt, *scheduling),
    ]


async def _answered_earlier() -> None:
    raise AssertionError("hot routes are registered with FastAPI only for /docs")


async def _metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


def _verdict(problems: list[str]) -> Response:
    return PlainTextResponse("\n".join(problems or ["ok"]) + "\n", 503 if problems else 200)
