"""Joins a model's files, twice over. While the file that GATE names is missing, it stops half-way."""

import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    weights = b"".join(file.read_bytes() for file in sorted(source.glob("*.bin")))
    with (target / "model").open("wb") as model:
        model.write(weights)
        (target / "pid").write_text(str(os.getpid()))
        while "GATE" in os.environ and not Path(os.environ["GATE"]).exists():
            time.sleep(0.02)
        model.write(weights)
