"""Compiled programs on disk. A cache that cannot be used costs time and nothing else.

There are no locks. An entry is written as a draft and renamed into place, and it carries a
checksum, so any process may read, replace or delete any file at any time.
"""

import contextlib
import functools
import hashlib
import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

_DIGEST_SIZE = hashlib.sha256().digest_size
_DEFAULT_MIB = 1024
_DRAFT = ".draft-"
# A draft that is older than this has lost its writer.
_DRAFT_SECONDS = 600


def key(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def load(key: str) -> bytes | None:
    try:
        with _directory() as directory, _open(directory, key, "rb") as file:
            entry = file.read()
            with contextlib.suppress(OSError):
                os.utime(file.fileno())
    except OSError:
        return None
    checksum, program = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    return program if checksum == _checksum(key, program) else None


def store(key: str, program: bytes) -> None:
    entry = _checksum(key, program) + program
    room = _capacity() - len(entry)
    if room < 0:
        return
    draft = _DRAFT + os.urandom(8).hex()
    with contextlib.suppress(OSError), _directory() as directory:
        _trim(directory, room)
        try:
            with _open(directory, draft, "xb") as file:
                file.write(entry)
            os.replace(draft, key, src_dir_fd=directory, dst_dir_fd=directory)
        finally:
            _remove(directory, draft)


def _checksum(key: str, program: bytes) -> bytes:
    return hashlib.sha256(key.encode() + program).digest()


def _capacity() -> int:
    text = os.environ.get("FLASHMSA_CACHE_MIB") or str(_DEFAULT_MIB)
    if not text.strip().isdecimal():
        raise ValueError(f"FLASHMSA_CACHE_MIB must be a whole number of MiB, not {text!r}")
    return int(text) << 20


def _trim(directory: int, size: int) -> None:
    """Removes abandoned drafts, and all but the `size` bytes of entries that were used last."""
    entries = []
    for name in os.listdir(directory):
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(name, dir_fd=directory)
            if not name.startswith(_DRAFT):
                entries.append((status.st_mtime_ns, status.st_size, name))
            elif time.time() - status.st_mtime > _DRAFT_SECONDS:
                _remove(directory, name)
    for _, length, name in sorted(entries, reverse=True):
        size -= length
        if size < 0:
            _remove(directory, name)


def _open(directory: int, name: str, mode: Literal["rb", "xb"]) -> BinaryIO:
    return open(name, mode, opener=functools.partial(os.open, mode=0o600, dir_fd=directory))


def _remove(directory: int, name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=directory)


def _root() -> Path:
    if chosen := os.environ.get("FLASHMSA_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    for shared in os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"):
        if os.path.isabs(shared):
            return Path(shared, "flashmsa")
    raise FileNotFoundError("this user has no home directory")


@contextlib.contextmanager
def _directory() -> Iterator[int]:
    """Entries are machine code, so nobody else may be able to write them. Files are reached
    through the descriptor, so that the directory in use is the one that was checked."""
    with contextlib.ExitStack() as stack:
        try:
            path = _root() / f"programs-{os.geteuid()}"
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(mode=0o700, exist_ok=True)
            directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, directory)
            status = os.fstat(directory)
            if status.st_uid != os.geteuid() or status.st_mode & 0o077:
                raise PermissionError(f"{path} must be this user's own, with mode 700")
        except OSError as error:
            _report_once(str(error))
            raise
        yield directory


@functools.cache
def _report_once(cause: str) -> None:
    logging.getLogger("flashmsa").warning(
        "flashmsa has no disk cache: %s. FLASHMSA_CACHE_DIR chooses another place.", cause
    )
