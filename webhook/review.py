"""The admission.k8s.io/v1 protocol: bytes in, bytes out."""

from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Raw, field
from prometheus_client import Counter

from sublet.cluster.errors import ApiError
from sublet.model.errors import SubletError
from sublet.model.objects import Json, PodObject, Wire
from webhook.admission import Admission, User
from webhook.chain import Chain
from webhook.patch import diff
from webhook.templates import TEMPLATE_PATHS, template_of

ADMISSIONS = Counter("sublet_admissions_total", "Reviews answered", ["verb", "outcome"])
_COUNTERS = {
    (verb, allowed): ADMISSIONS.labels(verb, "allowed" if allowed else "refused")
    for verb in ("mutate", "validate")
    for allowed in (True, False)
}
_NULL = Raw(b"null")

Answer = Callable[[bytes], Awaitable[tuple[int, bytes]]]


class _Kind(Wire):
    kind: str = "Pod"


class Request(Wire):
    uid: str = ""
    kind: _Kind = field(default_factory=_Kind)
    namespace: str = ""
    operation: str = "CREATE"
    sub_resource: str = ""
    user_info: User = field(default_factory=User)
    object: Raw = _NULL
    old_object: Raw = _NULL


class _Review(Wire):
    request: Request


class _Addressed(Wire):
    uid: str


class _Envelope(Wire):
    request: _Addressed


_decode_review = msgspec.json.Decoder(_Review).decode
_decode_pod = msgspec.json.Decoder(PodObject).decode
_decode_json = msgspec.json.Decoder(Json).decode
_encode = msgspec.json.Encoder().encode


class Reviewer:
    """`learn_namespace` is awaited for a namespace that the watch has not brought yet."""

    def __init__(self, chain: Chain, learn_namespace: Callable[[str], Awaitable[None]] | None = None) -> None:
        self._chain, self._learn_namespace = chain, learn_namespace

    async def mutate(self, body: bytes) -> tuple[int, bytes]:
        return await self._answer("mutate", body, self._mutate)

    async def validate(self, body: bytes) -> tuple[int, bytes]:
        return await self._answer("validate", body, self._validate)

    async def _answer(
        self, verb: str, body: bytes, judge: Callable[[Request, Admission], Json]
    ) -> tuple[int, bytes]:
        try:
            request = _decode_review(body).request
        except (ValueError, RecursionError) as error:
            return refusal(body, f"this is not an AdmissionReview: {_cause(error)}")
        response: Json = {"uid": request.uid, "allowed": True}
        try:
            if admission := _admission_of(request):
                await self._know_namespace(admission.namespace)
                response |= judge(request, admission)
                if admission.warnings:
                    response["warnings"] = admission.warnings
            elif verb == "mutate" and request.kind.kind in TEMPLATE_PATHS:
                response |= self._mutate_workload(request)
        except ApiError as error:
            return refusal(body, str(error), 503)  # not the pod's fault: the failure policy decides
        except SubletError as error:
            response |= _denial(str(error))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            response |= _denial(f"the object is not a valid pod: {_cause(error)}")
        _COUNTERS[verb, response["allowed"]].inc()
        return 200, _review(response)

    async def _know_namespace(self, name: str) -> None:
        if self._learn_namespace and self._chain.state.namespaces.get(name) is None:
            await self._learn_namespace(name)

    def _mutate(self, request: Request, admission: Admission) -> Json:
        self._chain.mutate(admission)
        sent = _decode_json(request.object)
        _withdraw_additions(admission.pod, sent)
        return _patch(sent, admission.pod)

    def _mutate_workload(self, request: Request) -> Json:
        if request.operation not in ("CREATE", "UPDATE"):
            return {}
        kind, workload = request.kind.kind, _decode_json(request.object)
        old = template_of(_decode_json(request.old_object), kind) if request.operation == "UPDATE" else None
        admission = Admission(
            template_of(workload, kind), old, request.user_info, workload_namespace=request.namespace
        )
        for step in self._chain.template_mutations:
            step(admission)
        return _patch(_decode_json(request.object), workload)

    def _validate(self, _: Request, admission: Admission) -> Json:
        self._chain.validate(admission)
        return {}


def refusal(body: bytes, message: str, code: int = 400) -> tuple[int, bytes]:
    """For a request that cannot be judged. Only a reply that echoes the UID counts as a review."""
    try:
        uid = msgspec.json.decode(body, type=_Envelope).request.uid
    except (ValueError, RecursionError):
        return code, _review({"uid": ""} | _denial(message, code))
    return 200 if code == 400 else code, _review({"uid": uid} | _denial(message, code))


def _patch(sent: Json, changed: Json) -> Json:
    operations = diff(sent, changed)
    return {"patchType": "JSONPatch", "patch": _encode(operations)} if operations else {}


def _admission_of(request: Request) -> Admission | None:
    if request.kind.kind != "Pod" or request.operation not in ("CREATE", "UPDATE"):
        return None
    return Admission(
        _checked_pod(request.object, request.namespace),
        _checked_pod(request.old_object, request.namespace) if request.operation == "UPDATE" else None,
        request.user_info,
        request.sub_resource,
    )


def _checked_pod(raw: Raw, namespace: str) -> Json:
    typed = _decode_pod(raw)
    pod = _decode_json(raw)
    pod.setdefault("spec", {})
    pod.setdefault("metadata", {})["namespace"] = typed.metadata.namespace or namespace or "default"
    return pod


def _withdraw_additions(pod: Json, sent: Json) -> None:
    """Take back what `_checked_pod` filled in, so that it stays out of the patch."""
    if not sent.get("metadata", {}).get("namespace"):
        del pod["metadata"]["namespace"]
    for part in ("metadata", "spec"):
        if not pod[part] and part not in sent:
            del pod[part]


def _cause(error: Exception) -> str:
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _denial(message: str, code: int = 400) -> Json:
    return {"allowed": False, "status": {"code": code, "message": message}}


def _review(response: Json) -> bytes:
    return _encode({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
