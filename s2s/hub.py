"""Where models come from: a folder, the Hugging Face hub, a conversion of either, or a package."""

import errno
import hashlib
import importlib.util
import logging
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from s2s.contracts import S2SError, from_home

log = logging.getLogger(__name__)

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)


def fetch(model: str, needed: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """The folder of `model`, a path or a hub name, with the files that match. No network call once cached."""
    from huggingface_hub import snapshot_download

    folder = from_home(Path(model))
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
        _drop_abandoned_downloads(model)
        return Path(snapshot_download(model, allow_patterns=patterns))
    except Exception as error:
        raise S2SError(f"Cannot get the model {model}: {_download_advice(error)}") from error


def _drop_abandoned_downloads(model: str) -> None:
    """A killed download leaves gigabytes that the library neither resumes nor removes."""
    from filelock import FileLock
    from huggingface_hub.constants import HF_HUB_CACHE
    from huggingface_hub.file_download import repo_folder_name

    name = repo_folder_name(repo_id=model, repo_type="model")
    for part in Path(HF_HUB_CACHE, name, "blobs").glob("*.*.incomplete"):  # ETAG.RANDOM.incomplete
        lock = Path(HF_HUB_CACHE, ".locks", name, f"{part.name.partition('.')[0]}.lock")
        with suppress(OSError), FileLock(lock).acquire(blocking=False):  # held by whoever writes it
            part.unlink()


def _download_advice(error: BaseException) -> str:
    from httpx2 import TransportError
    from huggingface_hub.constants import HF_HUB_CACHE
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

    if isinstance(error, HFValidationError):
        return "it is neither a folder nor a hub name such as owner/model."
    for cause in (error, error.__cause__):
        if isinstance(cause, HfHubHTTPError):
            status = cause.response.status_code
            if status == 429 or status >= 500:
                return f"the hub answered {status}. Try again later."
            return f"the hub answered {status}. Check the name; a gated or private model needs HF_TOKEN."
    if isinstance(error, LocalEntryNotFoundError):
        return "it is not cached and the hub cannot be reached. Go online and run `s2s download`."
    if isinstance(error, TransportError):
        return f"the download broke off ({_one_line(error)}). Run this again; whole files are kept."
    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
        return f"cannot write to {HF_HUB_CACHE}: {error.strerror}. HF_HOME moves it."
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
    from filelock import FileLock, Timeout

    target = cache_folder(name)
    if target.is_dir():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(f"{target}.lock")
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another start of s2s, which is preparing the same model")
            held = lock.acquire()
        with held:
            if not target.is_dir():
                _make_whole(target, make)
    except OSError as error:
        reason = error.strerror or _one_line(error)
        raise S2SError(f"Cannot write to {target.parent}: {reason}. HF_HOME moves it.") from error
    return target


def _make_whole(target: Path, make: Callable[[Path], object]) -> None:
    for abandoned in target.parent.glob(f"{target.name}.draft*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    # A name of its own, since the converter of a start that was killed may still be writing.
    (draft := Path(f"{target}.draft-{secrets.token_hex(4)}")).mkdir()
    try:
        make(draft)
        for path in filter(Path.is_file, draft.rglob("*")):
            with path.open("ab") as file:
                os.fsync(file)  # or a power cut could leave the folder with half a file in it
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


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
