"""Downloads that give up quickly without a network and never leave a bad file under the final name."""

import hashlib
import sys
import threading
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NoAnswer
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path

from tqdm import tqdm

from rst._runtime.storage import atomic_path, locked, remove_partial_files
from rst.data.readers.base import placeholder_kind
from rst.errors import RstError

CONNECT_SECONDS = 8.0
STALL_SECONDS = 30.0


@dataclass(frozen=True)
class Remote:
    """A file to fetch. `check` raises RstError for a bad one; `notice` is printed before the download."""

    url: str
    md5: str | None = None
    check: Callable[[Path], object] | None = None
    notice: str | None = None


class _Failure(Exception):
    """Not an OSError, which `atomic_path` would take for a full disk."""


def download(remote: Remote, target: Path, alternatives: str) -> Path:
    """Fetch `remote` to `target`, unless it is there or another job fetches it meanwhile."""
    if target.exists():
        return target
    # One lock for the folder, so that no other download is under way when leftovers are removed.
    with locked(target.parent / ".lock", "a download"):
        if target.exists():
            return target
        remove_partial_files(target.parent)
        if remote.notice:
            print(remote.notice, file=sys.stderr, flush=True)
        try:
            with atomic_path(target) as temporary:
                _fetch(remote, temporary, target.name)
        except _Failure as failure:
            raise RstError(
                f"Cannot download {target.name} from {remote.url} ({failure}).\n"
                f"Fetch it yourself and put it at {target}, or {alternatives}."
            ) from failure
    return target


def _fetch(remote: Remote, temporary: Path, name: str) -> None:
    md5 = hashlib.md5(usedforsecurity=False)
    with _connect(remote.url) as response, temporary.open("wb") as file:
        announced = response.length
        with tqdm(desc=f"Downloading {name}", total=announced, unit="B", unit_scale=True, mininterval=1) as bar:
            for block in _blocks(response):
                file.write(block)
                md5.update(block)
                bar.update(len(block))
        if announced is not None and file.tell() != announced:
            raise _Failure(f"it was cut off after {file.tell():,} of {announced:,} bytes")
    if remote.md5 and md5.hexdigest() != remote.md5:
        raise _Failure("what arrived has the wrong checksum")
    if remote.check:
        try:
            remote.check(temporary)
        except RstError as error:
            raise _Failure("what arrived is cut off or is another file") from error


def _connect(url: str) -> HTTPResponse:
    """In a thread, because a socket's timeout covers neither the name lookup nor trying address after address."""
    answer: Future[HTTPResponse] = Future()

    def open_url() -> None:
        try:
            request = urllib.request.Request(url, headers={"User-Agent": "robust-self-training"})
            answer.set_result(urllib.request.urlopen(request, timeout=STALL_SECONDS))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=open_url, daemon=True).start()
    try:
        return answer.result(CONNECT_SECONDS)
    except NoAnswer as error:
        raise _Failure(f"no answer within {CONNECT_SECONDS:g} seconds") from error
    except (OSError, HTTPException) as error:
        raise _Failure(str(error).removeprefix("<urlopen error ").removesuffix(">")) from error


def _blocks(response: HTTPResponse) -> Iterator[bytes]:
    try:
        block = response.read(512)
        if placeholder := placeholder_kind(block):
            raise _Failure(f"what arrived is {placeholder}")
        while block:
            yield block
            block = response.read(1 << 20)
    except (OSError, HTTPException) as error:
        raise _Failure(f"it was cut off: {error}") from error
