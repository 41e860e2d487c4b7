"""`/health`, `/ready` and `/metrics`: the routes for whoever runs the server."""

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from s2s.server.admission import Admission
from s2s.server.errors import refusal
from s2s.server.guard import holds_secret
from s2s.server.metrics import Metrics

_FRESH = {"Cache-Control": "no-store"}


def probe_routes(admission: Admission) -> list[Route]:
    async def health(_request: Request) -> Response:
        return JSONResponse({"status": "ok"}, headers=_FRESH)

    async def ready(_request: Request) -> Response:
        if admission.draining:
            return JSONResponse({"status": "draining"}, 503, _FRESH)
        # Full is no failure: some balancers cut the open calls of a server that fails its probe.
        full = admission.calls.limit and admission.calls.full
        return JSONResponse({"status": "full" if full else "ready"}, headers=_FRESH)

    return [Route("/health", health), Route("/ready", ready)]


def metrics_route(metrics: Metrics) -> Route:
    async def endpoint(request: Request) -> Response:
        if holds_secret(request):
            return refusal(403, "forbidden", "A client secret cannot read the metrics. Use the API key.")
        return Response(generate_latest(metrics.registry), headers=_FRESH, media_type=CONTENT_TYPE_LATEST)

    return Route("/metrics", endpoint)
