"""The server as replicas on Ray Serve: `serve run s2s.cluster:application`. It needs the extra `ray`."""

import asyncio
import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator
from ray import serve
from ray.serve._private import replica
from ray.serve.context import _get_global_client
from ray.serve.metrics import Gauge
from ray.util import get_node_ip_address

from s2s.cli.server_log import server_log
from s2s.cli.terminal import start_logging
from s2s.config import Settings, load_settings
from s2s.contracts import Arguments, S2SError
from s2s.network import is_loopback
from s2s.runtime.runtime import Runtime
from s2s.server.admission import usual_calls
from s2s.server.app import App, create_app
from s2s.server.keys import Keys, Secret, check_address, read_key

log = logging.getLogger(__name__)

_TARGET_FULLNESS = 0.6
"""The rest of a replica's places are for the callers who come while the next replica loads."""
_MOST_REQUESTS = 1000
"""High, so that a full replica refuses at once where Ray would keep the caller waiting."""
_EXPORT_SECONDS = 5


class ClusterArguments(Arguments):
    config: Path | None = Field(None, description="A settings file, at the same path on every node.")
    set: list[str] = Field([], description="Settings as section.key=value; they override the file.")
    min_replicas: int = Field(1, ge=1, description="Replicas that are kept while nobody calls.")
    max_replicas: int = Field(4, ge=1, description="The most that open calls may scale it to.")
    cpus: int = Field(2, ge=1, description="Cores for each replica.")
    gpus: float = Field(0, ge=0, description="GPUs for each replica. With a fraction, replicas share one.")

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.max_replicas < self.min_replicas:
            raise ValueError(f"max_replicas is {self.max_replicas}, which is less than min_replicas")
        return self


def application(arguments: ClusterArguments) -> "serve.Application":
    config = arguments.config and arguments.config.expanduser().absolute()
    settings = load_settings(config, arguments.set)
    server = settings.server
    if server.tls_cert:
        raise S2SError("Under Ray, TLS is not server.tls_cert but http_options.ssl_certfile and ssl_keyfile.")
    calls = server.max_calls or usual_calls(settings.llm.create().remote, arguments.cpus, arguments.gpus > 0)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="s2s",
        ray_actor_options={"num_cpus": arguments.cpus, "num_gpus": arguments.gpus},
        autoscaling_config={  # to Ray, an open call is a request under way
            "min_replicas": arguments.min_replicas,
            "max_replicas": arguments.max_replicas,
            "target_ongoing_requests": _TARGET_FULLNESS * calls,
            "look_back_period_s": 15,
            "upscale_delay_s": 5,
        },
        max_ongoing_requests=_MOST_REQUESTS,
        max_constructor_retry_count=3,
        graceful_shutdown_timeout_s=server.drain_seconds,
        logging_config={"enable_access_log": False},
    )
    # Ray shows a deployment's arguments to its users, so they hold not the key but a secret long expired.
    proof = Keys(read_key(server)).sign(Secret(0, {}))
    return deployment.bind(config, list(arguments.set), calls, proof)


class Replica:
    """One copy of the models, behind the app that `s2s serve` runs."""

    async def __init__(self, config: Path | None, overrides: list[str], calls: int, proof: str) -> None:  # type: ignore[misc]
        self._cleanup = ExitStack()
        _keep_to_the_nodes_address()
        settings = load_settings(config, overrides)
        start_logging()
        self._cleanup.enter_context(server_log(settings.server.log_format))
        self._app = await asyncio.to_thread(self._load, settings, calls, proof)
        self._cleanup.callback(asyncio.create_task(_export_metrics(self._app)).cancel)

    def _load(self, settings: Settings, calls: int, proof: str) -> App:
        key, variable = read_key(settings.server), settings.server.api_key_env
        proxy = _get_global_client().http_config  # Ray has no public way to ask where it listens
        check_address(proxy.host or "", key, variable)
        if not Keys(key).verify(proof):
            raise S2SError(f"{variable} must be the same on every node, and where the app is deployed from.")
        if not (is_loopback(proxy.host or "") or proxy.ssl_certfile):
            log.warning("Without TLS, the key and the sound cross the network in the clear.")
        runtime = self._cleanup.enter_context(closing(Runtime.from_settings(settings)))
        runtime.load()
        return create_app(runtime, key, settings.server, calls)

    def __serve_build_asgi_app__(self) -> App:
        return self._app

    async def __del__(self) -> None:
        self._cleanup.close()


def _keep_to_the_nodes_address() -> None:
    """Ray gives each replica a port that bypasses the guard, on every address even in a loopback cluster."""
    add_port, host = replica.add_port_to_grpc_server, get_node_ip_address()
    address = f"[{host}]:0" if ":" in host else f"{host}:0"
    replica.add_port_to_grpc_server = lambda server, _everywhere: add_port(server, address)


async def _export_metrics(app: App) -> None:
    """A scrape of `/metrics` reaches only one replica, so each also reports through Ray's own exporter."""
    gauges: dict[str, Gauge] = {}
    while True:
        for family in app.metrics.registry.collect():
            for name, labels, value, *_ in family.samples:
                if name.startswith("s2s_") and not name.endswith("_created"):
                    if name not in gauges:
                        gauges[name] = Gauge(name, family.documentation, tuple(labels))
                    gauges[name].set(value, labels)
        await asyncio.sleep(_EXPORT_SECONDS)
