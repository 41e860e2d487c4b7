"""A Ray cluster that keeps to this machine.

Left alone, Ray finds its address by the route to a public DNS server and listens there. Its dashboard
process starts even when it is not wanted, and asks three clouds' metadata services where it is running,
even with usage statistics off. Its search for TPUs can ask one too.
"""

import os
import secrets
import sys
import tempfile
from contextlib import contextmanager
from unittest import mock

TOKEN = secrets.token_hex(32)
_QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes the node's address 127.0.0.1
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": TOKEN,  # or Ray leaves one of its own in the user's home
}


@contextmanager
def local_ray(environment, **resources):
    """Every process of the cluster has this environment, and ends with the block."""
    assert "ray" not in sys.modules, "Ray reads its switches when it is imported."
    others = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "S2S_"))}
    with (
        mock.patch.dict(os.environ, others | environment | _QUIET, clear=True),
        tempfile.TemporaryDirectory(prefix="ray") as folder,  # short, for the names of its sockets
    ):
        import ray
        from ray._private.node import Node

        assert ray.util.get_node_ip_address() == "127.0.0.1"
        try:
            with mock.patch.object(Node, "start_api_server") as dashboard:
                ray.init(
                    "local",
                    include_dashboard=False,
                    resources={"TPU": 0},
                    object_store_memory=100 << 20,
                    _temp_dir=folder,
                    **resources,
                )
            dashboard.assert_called_once()
            yield ray
        finally:
            ray.shutdown()
