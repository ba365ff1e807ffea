"""Downloads that retry and resume, give up quickly without a network, and put no bad file under the final name."""

import hashlib
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry
from tqdm import tqdm

from rst._runtime.storage import locked, remove_partial_files
from rst.data.bad_files import placeholder_kind
from rst.errors import RstError

CONNECT_SECONDS = 4.0
STALL_SECONDS = 30.0
PAUSE_SECONDS = 1.0
_TRIES_WITHOUT_PROGRESS = 4


@dataclass(frozen=True)
class Remote:
    """A file to fetch. `check` raises RstError for a bad one; `caution` is printed before the download."""

    url: str
    md5: str | None = None
    check: Callable[[Path], object] | None = None
    caution: str | None = None


class _DownloadFailure(Exception):
    """Its message completes "Cannot download FILE from URL (…)"."""


class _CutOff(_DownloadFailure):
    """The server answered, so asking for the rest is worth a try."""


def download(remote: Remote, target: Path, alternatives: str) -> Path:
    """Fetch `remote` to `target`, unless it is there. `alternatives` tells the user what to do if that fails."""
    if target.exists():
        return target
    # One lock for the folder, so that no other download is under way when leftovers are removed.
    with locked(target.parent / ".lock", "a download"):
        if target.exists():
            return target
        remove_partial_files(target.parent)
        if remote.caution:
            print(remote.caution, file=sys.stderr, flush=True)
        received = target.with_name(f".{target.name}.download")
        try:
            _fetch(remote.url, received, target.name)
            _verify(remote, received, refused=target.with_name(f".{target.name}.refused"))
            received.replace(target)
        except (_DownloadFailure, OSError) as failure:
            again = "Run the command again to continue, or fetch" if _size(received) else "Fetch"
            raise RstError(
                f"Cannot download {target.name} from {remote.url} ({failure}).\n"
                f"{again} it yourself and put it at {target}, or {alternatives}."
            ) from failure
    return target


def _fetch(url: str, received: Path, name: str) -> None:
    """urllib3 repeats a request that fails. An answer that breaks off is continued here."""
    busy = (429, 500, 502, 503, 504)
    retry = Retry(connect=1, read=1, status=4, other=0, status_forcelist=busy, raise_on_status=False)
    with requests.Session() as session:
        session.headers.update({"User-Agent": "robust-self-training", "Accept-Encoding": "identity"})
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry.new(backoff_factor=PAUSE_SECONDS)))
        furthest, stalled_tries = _size(received), 0
        while True:
            try:
                with _request(session, url, _size(received)) as response:
                    return _receive(response, received, name)
            except _CutOff:
                stalled_tries = 0 if _size(received) > furthest else stalled_tries + 1
                furthest = max(furthest, _size(received))
                if stalled_tries == _TRIES_WITHOUT_PROGRESS:
                    raise
                time.sleep(PAUSE_SECONDS * stalled_tries)


def _request(session: requests.Session, url: str, start: int) -> requests.Response:
    """The file from byte `start` on, with status 206, or else the whole of it."""
    headers = {"Range": f"bytes={start}-"} if start else {}
    try:
        response = session.get(url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, STALL_SECONDS))
    except requests.RequestException as error:
        # requests wraps the cause, such as "Name or service not known", in several layers of its own.
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        raise _DownloadFailure(f"no answer: {cause}") from error
    status, part = response.status_code, response.headers.get("Content-Range", "")
    if status == HTTPStatus.OK or (status == HTTPStatus.PARTIAL_CONTENT and part.startswith(f"bytes {start}-")):
        return response
    response.close()
    if start and status in (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
        return _request(session, url, 0)
    raise _DownloadFailure(f"the server answered {status} {response.reason}")


def _receive(response: requests.Response, received: Path, name: str) -> None:
    start = _size(received) if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
    length = response.headers.get("Content-Length", "")
    total = start + int(length) if length.isdecimal() else None
    blocks = response.iter_content(1 << 16)
    try:
        first = next(blocks, b"")
        # Before the file is opened, so that a page about a download quota does not replace what has arrived.
        if not start and (placeholder := placeholder_kind(first[:512])):
            raise _DownloadFailure(f"what arrived is {placeholder}")
        bar = tqdm(desc=f"Downloading {name}", total=total, initial=start, unit="B", unit_scale=True, mininterval=1)
        with bar, received.open("ab" if start else "wb") as file:
            bar.update(file.write(first))
            for block in blocks:
                bar.update(file.write(block))
    except requests.RequestException as error:
        raise _CutOff(f"it was cut off after {_size(received):,} bytes") from error


def _verify(remote: Remote, file: Path, refused: Path) -> None:
    if remote.md5:
        md5 = hashlib.md5(usedforsecurity=False)
        with file.open("rb") as content:
            while block := content.read(1 << 22):
                md5.update(block)
        if md5.hexdigest() != remote.md5:
            file.unlink()
            raise _DownloadFailure("what arrived has the wrong checksum")
    if remote.check:
        # Under the name that it keeps if it fails, so that the check's message leads to it.
        file.replace(refused)
        try:
            remote.check(refused)
        except RstError as error:
            raise _DownloadFailure(f"what arrived is kept, but cannot be used: {str(error).rstrip('.')}") from error
        refused.replace(file)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
