"""The TLS recipe in docs/server.md, run as it is written."""

import re
import subprocess
from pathlib import Path


def follow_recipe(folder):
    """Returns the server's settings. The authority to trust is `folder / "authority.crt"`."""
    page = (Path(__file__).parents[2] / "docs/server.md").read_text()
    recipe = re.search(r"```sh\naddress=\S+\n(.*?)```", page, re.DOTALL)[1]
    subprocess.run(["sh", "-ec", f"address=127.0.0.1\n{recipe}"], cwd=folder, check=True, capture_output=True)
    return {"tls_cert": folder / "server.crt", "tls_key": folder / "server.key"}
