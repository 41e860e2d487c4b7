"""Where models come from: a folder, the Hugging Face hub, a conversion of either, or a package."""

import hashlib
import importlib.util
import logging
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from s2s.contracts import S2SError

log = logging.getLogger(__name__)


def fetch(model: str, patterns: Sequence[str]) -> Path:
    """The folder of `model`, a path or a hub name, with the files that match. No network call once cached."""
    from huggingface_hub import snapshot_download

    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder.resolve()
    if folder.is_absolute() or model.startswith("."):
        raise S2SError(f"Cannot get the model {model}: there is no such folder.")
    with suppress(OSError, ValueError):
        return Path(snapshot_download(model, allow_patterns=list(patterns), local_files_only=True))
    log.info("Downloading %s", model)
    try:
        return Path(snapshot_download(model, allow_patterns=list(patterns)))
    except Exception as error:
        raise S2SError(f"Cannot get the model {model}: {_download_advice(error)}") from error


def _download_advice(error: BaseException) -> str:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

    if isinstance(error, HFValidationError):
        return "it is neither a folder nor a hub name such as owner/model."
    for cause in (error, error.__cause__):
        if isinstance(cause, HfHubHTTPError):
            status = cause.response.status_code
            return f"the hub answered {status}. Check the name; a gated or private model needs HF_TOKEN."
    if isinstance(error, LocalEntryNotFoundError):
        return "it is not cached and the hub cannot be reached. Go online and run `s2s download`."
    return _one_line(error)


def converted(source: Path, converter: str, revision: int = 1) -> Path:
    """What `python -m converter SOURCE TARGET` makes of a folder or file; made once, and whole or not at all.

    A process of its own keeps the converter's imports and memory out of ours. Raise `revision` when
    the converter's output changes.
    """
    from filelock import FileLock
    from huggingface_hub.constants import HF_HOME

    target = Path(HF_HOME, "s2s", f"{converter.partition('.')[2]}-{revision}-{_fingerprint(source)}")
    if target.is_dir():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"), tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            if not target.is_dir():  # another start may have made it while we waited
                log.info("Converting %s, this once", source)
                draft = Path(scratch, "model")
                draft.mkdir()
                command = [sys.executable, "-P", "-m", converter, source, draft]
                subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
                draft.rename(target)
    except subprocess.CalledProcessError as error:
        reason = error.stderr.strip().rpartition("\n")[2] or f"exit status {error.returncode}"
        raise S2SError(f"Cannot convert the model {source}: {reason}") from error
    except OSError as error:
        raise S2SError(f"Cannot write to {target.parent}: {error.strerror}. HF_HOME moves it.") from error
    return target


def _fingerprint(source: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(source.iterdir()) if source.is_dir() else [source]:
        if file.is_file():
            digest.update(repr((str(file), file.stat().st_size, int(file.stat().st_mtime))).encode())
    return digest.hexdigest()[:16]


def packaged(package: str, file: str) -> Path | None:
    """A file that an installed package ships, found without importing the package."""
    spec = importlib.util.find_spec(package)
    folders = spec.submodule_search_locations if spec else None
    return next((path for folder in folders or [] if (path := Path(folder, file)).exists()), None)


@contextmanager
def loading(model: str) -> Iterator[None]:
    """Report whatever a library raises about a model's files as one line."""
    try:
        yield
    except S2SError:
        raise
    except Exception as error:
        raise S2SError(f"Cannot load the model {model}: {_one_line(error)}") from error


def _one_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
