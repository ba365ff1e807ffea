import hashlib
import pickle
import threading
import time
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from rst.data import catalogue, download
from rst.data.sources import load_dataset, load_pool, load_test_set
from rst.errors import RstError
from tests.data import files
from tests.data.files import everything, sample

IMAGES, LABELS = DATA = sample(10)
POOL = pickle.dumps({"data": IMAGES, "extrapolated_targets": LABELS})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        if server.status is None:
            server.finished.wait()
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.starts.append(start)
        self.send_response(206 if start else server.status)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(server.body) - 1}/{len(server.body)}")
        self.send_header("Content-Length", str(len(server.body) - start))
        self.end_headers()
        time.sleep(server.delay)
        with suppress(ConnectionError):
            self.wfile.write(server.body[start : server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A loopback server that stands in for every link."""
    from torchvision import datasets

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    vars(server).update(requests=0, status=200, body=POOL, finished=threading.Event())
    vars(server).update(cuts=[], ranges=True, delay=0, starts=[])
    monkeypatch.setattr("random.uniform", lambda low, high: 0)  # The pause before a retry.
    server.url = f"http://127.0.0.1:{server.server_port}/file"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(catalogue, "TINY_IMAGES", replace(catalogue.TINY_IMAGES, url=server.url))
    for dataset in (datasets.CIFAR10, datasets.CIFAR100):
        monkeypatch.setattr(dataset, "url", server.url)
    for split, (_, name, md5) in datasets.SVHN.split_list.items():
        monkeypatch.setitem(datasets.SVHN.split_list, split, [server.url, name, md5])
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.finished.set()
    server.shutdown()
    server.server_close()


def tiny_images(cache, image_shape=(32, 32, 3)):
    return load_pool("tiny_images", image_shape=image_shape, cache_dir=cache)


def test_jobs_share_one_download_and_the_withdrawal_is_told_once(server, cache, capsys, jobs):
    pools = list(jobs.map(tiny_images, [cache] * 3))
    for pool in (*pools, tiny_images(cache)):
        np.testing.assert_array_equal(everything(pool), IMAGES)
    assert server.requests == 1
    assert capsys.readouterr().err.count("withdrew") == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"body": files.HTML}, "an HTML page"),
        ({"body": b""}, "empty"),
        ({"status": 503}, "503"),
        ({"status": 403}, "403"),
        ({"status": None}, "timed out"),
    ],
)
def test_a_failed_download_is_not_kept_and_names_the_ways_out(answer, cause, server, cache, monkeypatch):
    if cause == "timed out":
        monkeypatch.setattr(download, "STALL_SECONDS", 0.1)
    vars(server).update(answer)
    with pytest.raises(RstError, match=cause) as error:
        tiny_images(cache)
    for words in (str(cache / "data/ti_500K_pseudo_labeled.pickle"), "pool.path=", "pool=heldout data.subsample="):
        assert words in str(error.value)
    assert not list(cache.glob("data/ti_*"))
    vars(server).update(status=200, body=POOL)
    assert len(tiny_images(cache)) == len(IMAGES)


LARGE = np.random.default_rng(0).bytes(3_000_000)


def fetch_large(server, cache, **answer):
    vars(server).update(body=LARGE, **answer)
    return download.download(download.Remote(server.url, hashlib.md5(LARGE).hexdigest()), cache / "large", "give up")


def test_a_download_that_is_cut_off_goes_on(server, cache):
    assert fetch_large(server, cache, cuts=[900_000, 2_500_000]).read_bytes() == LARGE
    assert server.starts[-1] > 2_000_000
    assert {path.name for path in cache.iterdir()} <= {".lock", "large"}


def test_the_next_command_continues_a_download_that_was_given_up(server, cache):
    with pytest.raises(RstError, match="again to continue"):
        fetch_large(server, cache, cuts=[2_500_000] * (download.RETRIES + 1))
    assert fetch_large(server, cache).read_bytes() == LARGE
    assert server.starts[-1] > 2_000_000


def test_a_server_without_ranges_needs_the_part_deleted_as_the_error_says(server, cache):
    with pytest.raises(RstError) as error:
        fetch_large(server, cache, cuts=[900_000], ranges=False)
    (part,) = cache.glob("*.part")
    assert f"delete {part}" in str(error.value)
    part.unlink()
    assert fetch_large(server, cache).read_bytes() == LARGE


def test_a_slow_server_is_waited_for_longer_than_a_connection(server, cache, monkeypatch):
    monkeypatch.setattr(download, "CONNECT_SECONDS", 0.1)
    assert fetch_large(server, cache, delay=0.3).read_bytes() == LARGE
    assert server.requests == 1


def test_a_refused_pickle_is_kept_and_the_reason_is_told(server, cache):
    server.body = pickle.dumps({"data": IMAGES, "when": time.gmtime(0)})
    with pytest.raises(RstError, match=r"the pickle names 'time\.struct_time'") as error:
        tiny_images(cache)
    (kept,) = (cache / "data").glob("*.received")
    assert kept.read_bytes() == server.body
    assert str(kept) in str(error.value)


def test_a_pool_of_the_wrong_shape_is_not_downloaded(server, cache):
    with pytest.raises(RstError, match="32×32×3, but the labelled images are 8×8×1"):
        tiny_images(cache, (8, 8, 1))
    assert server.requests == 0


@pytest.mark.parametrize(("name", "classes"), [("cifar10", 10), ("cifar100", 100)])
def test_cifar_must_have_torchvisions_checksum_and_is_fetched_once(name, classes, server, tmp_path, cache, monkeypatch):
    from torchvision import datasets

    theirs = getattr(datasets, name.upper())
    folder = files.write_cifar(tmp_path, DATA, DATA, range(classes))
    server.body = files.write_archive(tmp_path / "a.tar.gz", folder).read_bytes()
    with pytest.raises(RstError, match=rf"(?s)wrong checksum.*data/{theirs.filename}.*data\.path="):
        load_dataset(name, cache_dir=cache)
    monkeypatch.setattr(theirs, "tgz_md5", hashlib.md5(server.body).hexdigest())
    np.testing.assert_array_equal(everything(load_dataset(name, cache_dir=cache).train), IMAGES)
    assert load_test_set(name, cache_dir=cache).num_classes == classes
    assert server.requests == 2


def test_svhn_fetches_only_the_splits_in_use(server, tmp_path, cache):
    from torchvision import datasets

    files.write_svhn(tmp_path / "a.mat", *DATA)
    server.body = (tmp_path / "a.mat").read_bytes()
    for entry in datasets.SVHN.split_list.values():
        entry[2] = hashlib.md5(server.body).hexdigest()
    np.testing.assert_array_equal(load_test_set("svhn", cache_dir=cache).labels, LABELS)
    assert server.requests == 1
    np.testing.assert_array_equal(everything(load_dataset("svhn", cache_dir=cache).train), IMAGES)
    assert server.requests == 2


def test_a_path_downloads_nothing_even_if_it_is_empty(server, tmp_path, cache):
    with pytest.raises(RstError, match="no training split"):
        load_dataset("cifar10", tmp_path, cache_dir=cache)
    assert server.requests == 0
