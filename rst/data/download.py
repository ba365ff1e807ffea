"""Downloads that resume, and that put no bad file under the final name."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rst._runtime.storage import locked, make_once
from rst.errors import RstError

CONNECT_SECONDS = 4.0
STALL_SECONDS = 30.0
RETRIES = 3


@dataclass(frozen=True)
class Remote:
    """A file to fetch. `check` raises RstError for a bad one; `caution` is printed before the download."""

    url: str
    md5: str | None = None
    check: Callable[[Path], object] | None = None
    caution: str | None = None


def download(remote: Remote, target: Path, alternatives: str) -> Path:
    """Fetch `remote` to `target`, unless it is there. `alternatives` tells the user what to do if that fails."""
    lock = locked(target.parent / ".lock", "a download")
    return make_once(lambda: target if target.exists() else None, lambda: _fetch(remote, target, alternatives), lock)[0]


def _fetch(remote: Remote, target: Path, alternatives: str) -> Path:
    import gdown

    if remote.caution:
        print(remote.caution, file=sys.stderr, flush=True)
    received, md5 = target.with_name(f".{target.name}.received"), hashlib.md5(usedforsecurity=False)
    try:
        # A file that was refused stays for the user to look at, but gdown would take it for a finished download.
        received.unlink(missing_ok=True)
        timeout = CONNECT_SECONDS, STALL_SECONDS
        gdown.download(
            remote.url, str(received), resume=True, use_cookies=False, hasher=md5, timeout=timeout, retries=RETRIES
        )
        if remote.md5 not in (None, md5.hexdigest()):
            raise RstError(f"{received} has the wrong checksum")
        if remote.check:
            remote.check(received)
        return received.replace(target)
    except (gdown.exceptions.DownloadError, OSError, RstError) as error:
        part = next(target.parent.glob(f"{received.name}*.part"), None)
        again = f"Run the command again to continue, or delete {part} to start afresh. Or fetch" if part else "Fetch"
        raise RstError(
            f"Cannot download {target.name} from {remote.url}: {' '.join(str(error).split()).rstrip('.')}.\n"
            f"{again} it yourself and put it at {target}, or {alternatives}."
        ) from error
