import errno
import hashlib
import os
import threading
import time

import pytest
from filelock import FileLock

from rst._runtime.storage import file_digest, is_read_only, locked, refuse_foreign_folder
from rst.errors import RstError


@pytest.fixture
def refusing_locks(monkeypatch):
    """Mocked, since permissions do not bind root, who runs the tests in a container."""

    def refuse(*args, **kwargs):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(FileLock, "acquire", refuse)


def test_a_read_only_folder_is_entered_without_a_lock(tmp_path, monkeypatch, refusing_locks):
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)
    with locked(tmp_path / ".lock", "a teacher"):
        assert not (tmp_path / ".lock").exists()
    assert is_read_only(tmp_path / "labels/new")


def test_a_writable_folder_is_never_entered_without_a_lock(tmp_path, refusing_locks):
    with pytest.raises(OSError, match="Read-only"), locked(tmp_path / ".lock", "a teacher"):
        pass


def test_a_waiting_job_names_the_lock(tmp_path, capsys):
    def wait():
        with locked(tmp_path / ".lock", "a teacher"):
            pass

    waiting, said = threading.Thread(target=wait), ""
    with locked(tmp_path / ".lock", "a teacher"):
        waiting.start()
        while waiting.is_alive() and "\n" not in (said := said + capsys.readouterr().err):
            time.sleep(0.01)
    waiting.join()
    assert f"delete {tmp_path / '.lock'}" in said


@pytest.mark.parametrize("damage", [b"", b"\0" * 40, b'{"format": 1}', b'{"format": 1, "digest": "12"}'])
def test_a_damaged_memo_is_made_again(tmp_path, damage):
    (file := tmp_path / "data").write_bytes(b"pixels")
    file_digest(file, tmp_path)
    (memo,) = tmp_path.glob("digests/*")
    sound = memo.read_bytes()
    memo.write_bytes(damage)
    assert file_digest(file, tmp_path) == hashlib.sha256(b"pixels").hexdigest()[:16]
    assert memo.read_bytes() == sound


def test_a_digest_needs_no_writable_cache(tmp_path):
    (file := tmp_path / "data").write_bytes(b"pixels")
    assert file_digest(file, cache_dir=file) == hashlib.sha256(b"pixels").hexdigest()[:16]


def test_a_folder_is_refused_only_if_it_is_not_ours_and_a_name_clashes(tmp_path):
    names, marks = ["settings.json", "doubts.*"], ["settings.json"]
    (tmp_path / "job.log").write_text("started")
    refuse_foreign_folder(tmp_path, names, marks)
    (tmp_path / "doubts.csv").write_text("mine")
    for users in ('{"format": 1}', "[1]", "3", "no JSON"):
        (tmp_path / "settings.json").write_text(users)
        with pytest.raises(RstError, match=r"doubts\.csv, settings\.json"):
            refuse_foreign_folder(tmp_path, names, marks)
    (tmp_path / "settings.json").write_text('{"format": 1, "settings": {}}')
    refuse_foreign_folder(tmp_path, names, marks)
