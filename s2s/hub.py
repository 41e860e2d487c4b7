"""Where models come from: a folder, the Hugging Face hub, a conversion of either, or a package."""

import hashlib
import importlib.util
import logging
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from s2s.contracts import S2SError

log = logging.getLogger(__name__)


def fetch(model: str, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """The folder of `model`, a path or a hub name, with the files that match. No network call once cached."""
    from huggingface_hub import snapshot_download

    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder.resolve()
    if folder.is_absolute() or model.startswith("."):
        raise S2SError(f"Cannot get the model {model}: there is no such folder.")
    patterns = [*needed, *optional]
    with suppress(OSError, ValueError):
        cached = Path(snapshot_download(model, allow_patterns=patterns, local_files_only=True))
        if all(any(cached.glob(pattern)) for pattern in needed):  # another program may have fetched only some
            return cached
    log.info("Downloading %s", model)
    try:
        return Path(snapshot_download(model, allow_patterns=patterns))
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
    """What `python -m converter SOURCE TARGET` makes of a folder or file, made once.

    A process of its own keeps the converter's imports and memory out of ours. Raise `revision` when
    the converter's output changes.
    """

    def convert(target: Path) -> None:
        log.info("Converting %s, this once", source)
        run_module(converter, source, target, failure=f"Cannot convert the model {source}")

    return made_once(f"{converter.partition('.')[2]}-{revision}-{fingerprint(source)}", convert)


def cache_folder(name: str) -> Path:
    from huggingface_hub.constants import HF_HOME

    return Path(HF_HOME, "s2s", name)


def made_once(name: str, make: Callable[[Path], object]) -> Path:
    """A folder in the cache that `make` fills. It appears whole or not at all, however many starts race."""
    from filelock import FileLock

    target = cache_folder(name)
    if target.is_dir():
        return target
    draft = cache_folder(f"{name}.draft")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.is_dir():
                shutil.rmtree(draft, ignore_errors=True)  # left by a start that was killed
                draft.mkdir()
                try:
                    make(draft)
                    draft.rename(target)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise S2SError(f"Cannot write to {target.parent}: {error.strerror}. HF_HOME moves it.") from error
    return target


def run_module(module: str, *arguments: str | Path, failure: str) -> None:
    """Run `python -m module` quietly. If it fails, its last line follows `failure` in the error."""
    command = [sys.executable, "-P", "-m", module, *arguments]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise S2SError(f"{failure}: {reason}")


def fingerprint(source: Path) -> str:
    """Changes whenever the file does, or a file directly in the folder."""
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
