"""Compiled programs on disk. A cache that cannot be used costs time and nothing else."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_DIGEST_SIZE = hashlib.sha256().digest_size


def key(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def load(key: str) -> bytes | None:
    try:
        entry = (_directory() / key).read_bytes()
    except OSError:
        return None
    checksum, program = entry[:_DIGEST_SIZE], entry[_DIGEST_SIZE:]
    return program if checksum == _checksum(key, program) else None


def store(key: str, program: bytes) -> None:
    with contextlib.suppress(OSError):
        directory = _directory()
        descriptor, draft = tempfile.mkstemp(dir=directory, prefix=".draft-")
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, program) + program)
            os.replace(draft, directory / key)
        finally:
            Path(draft).unlink(missing_ok=True)


def _checksum(key: str, program: bytes) -> bytes:
    return hashlib.sha256(key.encode() + program).digest()


def _directory() -> Path:
    """Entries are machine code, so nobody else may be able to write them."""
    shared = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = Path(os.environ.get("FLASHMSA_CACHE_DIR") or Path(shared, "flashmsa"))
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory = root / f"programs-{os.geteuid()}"
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"{directory} is not private")
    return directory
