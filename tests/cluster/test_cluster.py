"""Replicas of the real app, with scripted models, on a real cluster. scripts/check_ray runs these."""

import json
import os
import re
import signal
import socket
import time
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from s2s.contracts import S2SError
from tests import fakes
from tests.cli import plugin
from tests.cluster.local import TOKEN, local_ray
from tests.server.serving import calling

pytestmark = [
    pytest.mark.skipif(not find_spec("ray"), reason="scripts/check_ray runs it"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),
]

KEY = "a-key-for-the-cluster"
WITH_KEY = {"Authorization": f"Bearer {KEY}"}
MODELS = [option.removeprefix("--set=") for option in plugin.FAKE_MODELS]
KEYED = [*MODELS, "server.api_key_env=CLUSTER_KEY"]


class Cluster:
    def __init__(self, ray):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        from ray import serve

        self.ray, self.serve, self.address = ray, serve, f"127.0.0.1:{port}"
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        self.web = httpx2.Client(base_url=f"http://{self.address}", trust_env=False, timeout=60)

    @contextmanager
    def deployed(self, *settings, **arguments):
        from s2s.cluster import ClusterArguments, application

        try:
            self.serve.run(application(ClusterArguments(set=list(settings), cpus=1, **arguments)))
            yield
        finally:
            self.serve.delete("default")

    @contextmanager
    def deployed_as_documented(self, **arguments):
        """The manual's file, without its address."""
        import yaml
        from ray.serve.schema import ServeDeploySchema

        manual = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
        (app,) = yaml.safe_load(re.search("# serve.yaml.*?\n(.*?)```", manual, re.S)[1])["applications"]
        app["args"] |= {"min_replicas": 1, "cpus": 1, **arguments}
        try:
            self.serve.context._get_global_client().deploy_apps(ServeDeploySchema(applications=[app]), True)
            yield
        finally:
            self.serve.delete(app["name"])

    def replicas(self):
        """The process ids of those that are running."""
        app = self.serve.context._get_global_client().get_serve_details()["applications"]["default"]
        return [each["pid"] for each in app["deployments"]["s2s"]["replicas"] if each["state"] == "RUNNING"]

    def call(self, stack, token=KEY):
        """Ray chooses between replicas by counts that lag, so one may refuse while another has room."""

        def attempt():
            try:
                return stack.enter_context(calling(self.address, additional_headers=bearer(token)))
            except InvalidStatus as error:
                assert error.response.status_code == 503

        (caller := eventually(attempt)).until("session.created")
        return caller


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    environment = {"PYTHONPATH": plugin.install(site := tmp_path_factory.mktemp("site")), "CLUSTER_KEY": KEY}
    with pytest.MonkeyPatch.context() as patch, local_ray(environment, num_cpus=2, num_gpus=1) as ray:
        patch.syspath_prepend(site)
        with (cluster := Cluster(ray)).web:
            yield cluster
        cluster.serve.shutdown()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def eventually(check):
    deadline = time.monotonic() + 180
    while not (result := check()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return result


def ask(caller):
    caller.speak(fakes.speech(plugin.QUESTION, rate=24_000), fakes.silence(1.5, 24_000))
    caller.until("response.output_audio.delta")


def is_answered(caller):
    try:
        caller.until("response.done")
        ask(caller)
        return caller.until("response.done")["response"]["status"] == "completed"
    except ConnectionClosed as closed:
        assert closed.rcvd is None or closed.rcvd.code in (1006, 1011), "Clients would not reconnect."
        return False


def test_one_of_two_replicas_dies_in_mid_call(cluster):
    with cluster.deployed(*KEYED, "server.max_calls=2", min_replicas=2, max_replicas=2), ExitStack() as stack:
        session = {"type": "realtime", "instructions": "Be a tour guide."}
        minted = cluster.web.post("/v1/realtime/client_secrets", json={"session": session}, headers=WITH_KEY)
        secret = minted.json()["value"]
        callers = [cluster.call(stack, secret) for _ in range(4)]  # all four places, so two on each
        assert {caller.events[0]["session"]["instructions"] for caller in callers} == {"Be a tour guide."}

        with pytest.raises(InvalidStatus) as full, calling(cluster.address, additional_headers=WITH_KEY):
            pass
        refusal = full.value.response
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "2")
        assert json.loads(refusal.body)["error"]["code"] == "server_busy"

        victim, survivor = cluster.replicas()
        for caller in callers:
            ask(caller)
        os.kill(victim, signal.SIGKILL)
        answered = [caller for caller in callers if is_answered(caller)]
        assert len(answered) == 2

        answered.pop().socket.close()
        ask(newcomer := cluster.call(stack, secret))
        assert is_answered(newcomer)

        eventually(lambda: len(set(cluster.replicas()) - {victim, survivor}) == 1)
        for caller in (*answered, cluster.call(stack, secret), cluster.call(stack, secret)):
            ask(caller)
            assert is_answered(caller)


def test_open_calls_add_a_replica_with_its_share_of_a_gpu_and_all_are_measured(cluster):
    with cluster.deployed(*KEYED, "server.max_calls=2", max_replicas=2, gpus=0.5), ExitStack() as stack:
        assert len(cluster.replicas()) == 1
        callers = [cluster.call(stack), cluster.call(stack)]
        ask(callers[0])
        eventually(lambda: len(cluster.replicas()) == 2)
        eventually(lambda: cluster.ray.available_resources().get("GPU", 0) == 0)
        ask(cluster.call(stack))

        def exported(name):
            exporter = f"http://127.0.0.1:{cluster.ray.nodes()[0]['MetricsExportPort']}/"
            text = cluster.web.get(exporter, headers=bearer(TOKEN)).raise_for_status().text
            lines = (line for line in text.splitlines() if line.startswith(f"ray_s2s_{name}{{"))
            return [(line, float(line.split()[-1])) for line in lines]

        eventually(lambda: sorted(n for line, n in exported("open") if 'kind="call"' in line and n) == [1, 2])
        eventually(lambda: any(n for line, n in exported("stage_seconds_bucket") if 'stage="stt"' in line))


def test_the_guard_is_the_same_and_the_cluster_keeps_to_loopback(cluster, tmp_path):
    import psutil  # Ray brings its own

    (config := tmp_path / "s2s.toml").write_text('[server]\napi_key_env = "CLUSTER_KEY"')
    with cluster.deployed_as_documented(config=str(config), set=MODELS):
        web, speech = cluster.web, {"input": "Hello.", "response_format": "pcm"}
        assert {web.get(path).status_code for path in ("/", "/health", "/ready")} == {200}
        assert web.get("/metrics").status_code == web.post("/v1/audio/speech", json=speech).status_code == 401
        assert len(web.post("/v1/audio/speech", json=speech, headers=WITH_KEY).content) > 10_000
        assert web.get("/", headers={"Origin": "https://site.example"}).status_code == 403
        with pytest.raises(InvalidStatus, match="401"), calling(cluster.address):
            pass

        assert KEY not in str(cluster.serve.context._get_global_client().get_serve_details())
        ends = {
            end.ip.removeprefix("::ffff:")
            for process in psutil.Process().children(recursive=True)
            for connection in _connections(process)
            for end in (connection.laddr, connection.raddr)
            if end
        }
        assert ends and ends <= {"127.0.0.1", "::1"}


def _connections(process):
    import psutil

    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def test_a_replica_that_is_taken_away_lets_its_call_go_on_and_then_ends_it(cluster):
    with cluster.deployed(*KEYED, "server.drain_seconds=15"), ExitStack() as stack:
        caller = cluster.call(stack)
        cluster.serve.delete("default", _blocking=False)
        eventually(lambda: cluster.web.get("/ready").status_code != 200)
        ask(caller)
        assert is_answered(caller)
        with pytest.raises(ConnectionClosed) as closed:
            caller.until("nothing more")
        assert closed.value.rcvd is None  # cut off, which clients take as a reason to reconnect


def test_a_node_with_another_key_does_not_start(cluster):
    from s2s.cluster import ClusterArguments, application

    with mock.patch.dict(os.environ, CLUSTER_KEY="another-key-than-the-nodes"), pytest.raises(RuntimeError):
        cluster.serve.run(application(ClusterArguments(set=KEYED, cpus=1)))
    message = cluster.serve.status().applications["default"].deployments["s2s"].message
    cluster.serve.delete("default")
    assert "CLUSTER_KEY must be the same on every node" in message


def test_without_a_key_no_replica_starts_behind_a_public_address(cluster):
    """The proxy is only said to be there: nothing listens beyond loopback."""
    from ray.serve.config import HTTPOptions

    from s2s.cluster import Replica
    from s2s.config import load_settings

    assert cluster.serve.context._get_global_client().http_config.host == "127.0.0.1"
    with mock.patch("s2s.cluster._get_global_client") as client:
        client.return_value.http_config = HTTPOptions(host="0.0.0.0")
        with pytest.raises(S2SError, match="needs an API key"):
            Replica._load(None, load_settings(None, MODELS), 1, "")


def test_tls_that_ray_would_ignore_is_refused(cluster):
    from s2s.cluster import ClusterArguments, application

    with pytest.raises(S2SError, match="ssl_certfile"):
        application(ClusterArguments(set=[*MODELS, "server.tls_cert=server.crt"]))
