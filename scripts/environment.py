"""Make a virtual environment, or bring it up to date: the locked versions, in builds that fit this machine.

It runs before anything is installed, so it uses only the standard library.
"""

import argparse
import hashlib
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "requirements.lock"
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=lambda text: Path(text).absolute())
    parser.add_argument("--dev", action="store_true", help="add the tools that test and check the code")
    parser.add_argument("--source", metavar="URL", help="install from a wheel or git URL, not this checkout")
    parser.add_argument("--bare", action="store_true", help="stop once torch's build has been chosen")
    options = parser.parse_args()

    cuda = succeeds("nvidia-smi", "--list-gpus")
    recipe = [
        str(ROOT),
        options.source,
        cuda,
        LOCK.read_text("utf-8"),
        (ROOT / "pyproject.toml").read_text("utf-8"),
    ]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()
    stamp, python = options.venv / "s2s-installed", str(options.venv / "bin" / "python")
    installed = stamp.read_text().split() if stamp.exists() and Path(python).exists() else []
    if digest in installed and ("dev" in installed or not options.dev):
        return

    print(f"Installing s2s in {options.venv}. The first time takes a few minutes.", file=sys.stderr)
    if not succeeds(python, "-m", "pip", "--version"):
        step("On Debian or Ubuntu, install python3-venv.", sys.executable, "-m", "venv", str(options.venv))
    install = (python, "-m", "pip", "install", "--disable-pip-version-check", "--constraint", LOCK.name)
    advice = "Mend what pip reports above, and run this again."
    if sys.platform == "linux" and not cuda:
        # PyPI's torch for Linux is a CUDA build of several gigabytes. pip's own sources may have the CPU one.
        torch = next(
            line.split()[0] for line in LOCK.read_text("utf-8").splitlines() if line.startswith("torch==")
        )
        if not succeeds(*install, "--no-deps", f"{torch}+cpu"):
            step(advice, *install, "--no-deps", "--index-url", CPU_TORCH_INDEX, f"{torch}+cpu")
    if options.bare:
        return
    extras = [name for name, wanted in (("cuda", cuda), ("dev", options.dev)) if wanted]
    listed = f"[{','.join(extras)}]" if extras else ""
    project = [f"s2s{listed} @ {options.source}"] if options.source else ["--editable", f".{listed}"]
    step(advice, *install, *project)
    stamp.write_text(" ".join([digest, *extras]))


def succeeds(*command: str) -> bool:
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True).returncode == 0
    except OSError:
        return False


def step(advice: str, *command: str) -> None:
    """Standard output is left to the command that the user asked for."""
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit(f"The set-up failed. {advice}")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
