"""The download, from a mirror on loopback that serves stand-ins for the two packages."""

import asyncio
import hashlib
import io
import json
import os
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from latchwork.embedded import StackError, open_stack
from latchwork.embedded.binaries import fetch_binaries
from tests.embedded.observe import processes_in, until

PACKAGES = [
    ("postgresql", "17.1", ["bin/initdb", "bin/postgres"]),
    ("temporalio-cli", "1.7.0", ["bin/temporal"]),
]


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def channel():
    served, records = {}, {}
    for name, version, programs in PACKAGES:
        record = {"name": name, "version": version, "build": "0", "build_number": 0}
        record |= {"depends": [], "subdir": "noarch", "noarch": "generic"}
        about = {"info/index.json": json.dumps(record), "info/files": "\n".join(programs)}
        body = archive(about | dict.fromkeys(programs, "#!/bin/sh\n"))
        file = f"{name}-{version}-0.tar.bz2"
        served[f"/noarch/{file}"] = body
        records[file] = record | {"size": len(body), "sha256": hashlib.sha256(body).hexdigest()}
    return served | {"/noarch/repodata.json": json.dumps({"packages": records}).encode()}


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.endswith(".tar.bz2"):
            self.server.flowing.wait()
        body = self.server.files.get(self.path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


class Mirror(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorHandler)
        self.files = channel()
        self.requests = []
        self.flowing = threading.Event()
        self.flowing.set()

    def downloads(self):
        return [path for path in self.requests if path.endswith(".tar.bz2")]


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    with Mirror() as server:
        monkeypatch.setenv("LATCHWORK_CONDA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("LATCHWORK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.flowing.set()
        server.shutdown()


async def test_two_fetches_download_once_and_a_third_needs_no_network(mirror, capfd):
    first, second = await asyncio.gather(fetch_binaries(), fetch_binaries())
    assert first == second
    assert len(mirror.downloads()) == len(PACKAGES)
    shown = capfd.readouterr()
    assert "Fetching Temporal and PostgreSQL" in shown.err
    assert not shown.out

    mirror.requests.clear()
    assert (await fetch_binaries() / "temporal").exists()
    assert not mirror.requests


async def test_an_interrupted_fetch_starts_again(mirror, tmp_path):
    mirror.flowing.clear()
    fetch = asyncio.create_task(fetch_binaries())
    await until(mirror.downloads)
    fetch.cancel()
    with pytest.raises(asyncio.CancelledError):
        await fetch
    assert not processes_in(tmp_path)

    mirror.flowing.set()
    assert (await fetch_binaries() / "temporal").exists()


async def test_a_program_deleted_from_the_cache_is_fetched_again(mirror):
    (await fetch_binaries() / "temporal").unlink()
    assert (await fetch_binaries() / "temporal").exists()


async def test_a_failed_fetch_says_why(mirror):
    mirror.files.clear()
    with pytest.raises(StackError, match=rf"(?s)Could not fetch Temporal.*{mirror.server_port}"):
        await fetch_binaries()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root changes user")
async def test_root_is_told_when_nobody_cannot_reach_the_cache(mirror, tmp_path):
    tmp_path.chmod(0o700)
    with pytest.raises(StackError, match=r"`nobody`, who cannot reach .* Set LATCHWORK_CACHE"):
        async with open_stack(tmp_path / "home"):
            pass
