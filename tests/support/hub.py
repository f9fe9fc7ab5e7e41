"""A small Hub on loopback: listings, ranges, redirects, uploads, throttling and faults."""

import base64
import hashlib
import json
import re
import shutil
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

TOKEN = "hf_testtokenthatmustneverleak"
_LFS_SUFFIXES = (".safetensors", ".bin")


class Throttle:
    """One link's speed, shared by all its connections."""

    def __init__(self, bytes_per_second=None):
        self.bytes_per_second = bytes_per_second
        self._free_at, self._lock = 0.0, threading.Lock()

    def take(self, count):
        if self.bytes_per_second:
            with self._lock:
                # A few milliseconds of credit make up for sleeps that overshoot.
                start = max(self._free_at, time.monotonic() - 0.02)
                until = self._free_at = start + count / self.bytes_per_second
            time.sleep(max(until - time.monotonic(), 0))


@dataclass
class Fault:
    """Spoils downloads of the file `name` that are longer than `longer_than` bytes."""

    name: str
    status: int | None = None
    drop_after: int | None = None
    corrupt: bool = False
    times: int = 1
    longer_than: int = 0
    headers: dict = field(default_factory=dict)


@dataclass
class HubRepo:
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=dict)
    head: str = ""

    @property
    def files(self):
        return self.commits[self.head]


@dataclass
class Blob:
    path: Path
    lfs: bool

    def __post_init__(self):
        self.size = self.path.stat().st_size
        prefix = b"" if self.lfs else b"blob %d\0" % self.size
        with self.path.open("rb") as file:
            name = "sha256" if self.lfs else "sha1"
            self.oid = hashlib.file_digest(file, lambda: hashlib.new(name, prefix)).hexdigest()


class Hub:
    forwards_to = None

    def __init__(self):
        self.repos, self.blobs, self.faults = {}, {}, []
        self.renamed = {}
        self.downloads = []
        """(repo, file, first byte, bytes sent) of each answer."""
        self.held = set()
        """Files of which nothing but headers is sent for now."""
        self.throttle = Throttle()
        self.lists_sizes = self.honours_ranges = self.allows_pushes = True
        self.link_version = self.resolves = self.tokens_seen_by_cdn = self.xet_bytes = 0
        self.folder = Path(tempfile.mkdtemp(prefix="paddock-hub-"))
        # Large files come from a second port, as they come from a second host on the real Hub.
        self._servers = [_Server(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.cdn_url = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)
        self.env = {"HF_ENDPOINT": self.url, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": "1"}

    def __enter__(self):
        for server in self._servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        shutil.rmtree(self.folder)

    def add(self, name, folder, **visibility):
        """Commit the folder's files, which are served from where they lie. Returns the commit."""
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        files = {
            p.relative_to(folder).as_posix(): Blob(p, p.suffix in _LFS_SUFFIXES) for p in paths
        }
        return self.commit(self.repos.setdefault(name, HubRepo(**visibility)), files)

    def commit(self, repo, files):
        self.blobs |= {blob.oid: blob for blob in files.values()}
        state = repr((repo.head, sorted((name, blob.oid) for name, blob in files.items())))
        repo.head = hashlib.sha1(state.encode()).hexdigest()
        repo.commits[repo.head] = files
        return repo.head

    def store(self, data, lfs):
        path = self.folder / hashlib.sha256(data).hexdigest()
        path.write_bytes(data)
        return Blob(path, lfs)

    def bytes_sent(self, repo, suffix=".safetensors"):
        return sum(n for r, file, _, n in self.downloads if r == repo and file.endswith(suffix))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _RefusedError(Exception):
    pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    ROUTES = (
        (r"/api/repos/create", "create"),
        (r"/api/validate-yaml", "validate"),
        (r"/api/models/([^/]+/[^/]+)/revision/(.+)", "listing"),
        (r"/api/models/([^/]+/[^/]+)/tree/([^/]+)", "tree"),
        (r"/api/models/([^/]+/[^/]+)/preupload/.+", "preupload"),
        (r"/api/models/([^/]+/[^/]+)/commit/.+", "commit"),
        (r"/api/models/[^/]+/[^/]+/xet-write-token/.+", "xet_token"),
        (r"/api/models/([^/]+/[^/]+)", "listing"),
        (r"/[^/]+/[^/]+\.git/info/lfs/objects/batch", "batch"),
        (r"/upload", "upload"),
        (r"/xet/.*xorbs/.+", "xet_chunks"),
        (r"/xet/(?:v1/)?shards", "xet_shard"),
        (r"/cdn/(\d+)/(\w+)/([^/]+/[^/]+)/(.+)", "cdn"),
        (r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", "resolve"),
    )

    def route(self):
        self.hub = self.server.hub
        self.body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(self.body) < length:
            raise ConnectionAbortedError
        if self.hub.forwards_to:
            return self.begin(307, 0, {"Location": self.hub.forwards_to + self.path})
        for old, new in self.hub.renamed.items():
            if f"/{old}/" in self.path:
                return self.begin(307, 0, {"Location": self.path.replace(old, new, 1)})
        try:
            for pattern, name in self.ROUTES:
                if match := re.fullmatch(pattern, urlsplit(self.path).path):
                    return getattr(self, f"on_{name}")(*map(unquote, match.groups()))
            raise _RefusedError(404, "NoSuchRoute")
        except _RefusedError as refusal:
            status, code = refusal.args
            return self.answer({"error": code}, status, {"X-Error-Code": code})

    do_GET = do_HEAD = do_POST = do_PUT = route  # noqa: N815

    def log_message(self, *_):
        pass

    def begin(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, document, status=200, headers=None):
        data = json.dumps(document).encode()
        self.begin(status, len(data), {"Content-Type": "application/json", **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(data)

    @property
    def signed_in(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def find(self, name, revision="main"):
        repo = self.hub.repos.get(name)
        if repo is None or (repo.private and not self.signed_in):
            raise _RefusedError(404 if self.signed_in else 401, "RepoNotFound")
        commit = repo.head if revision == "main" else revision
        if commit not in repo.commits:
            raise _RefusedError(404, "RevisionNotFound")
        return repo, commit, repo.commits[commit]

    def on_listing(self, name, revision="main"):
        repo, commit, files = self.find(name, revision)
        siblings = [{"rfilename": file} for file in files]
        for sibling, blob in zip(siblings, files.values(), strict=True):
            lfs = {"sha256": blob.oid, "size": blob.size, "pointerSize": 134}
            if self.hub.lists_sizes:
                sibling |= {"size": blob.size} | (
                    {"lfs": lfs} if blob.lfs else {"blobId": blob.oid}
                )
        access = {"private": repo.private, "gated": repo.gated and "manual"}
        self.answer({"id": name, "sha": commit, "siblings": siblings, **access})

    def on_tree(self, name, revision):
        files = self.find(name, revision)[2].items()
        self.answer([{"type": "file", "path": f, "size": b.size, "oid": b.oid} for f, b in files])

    def on_resolve(self, name, revision, file):
        repo, commit, files = self.find(name, revision)
        if repo.gated:
            raise _RefusedError(403, "GatedRepo")
        if file not in files:
            raise _RefusedError(404, "EntryNotFound")
        blob = files[file]
        if not blob.lfs:
            return self.send_blob(name, file, blob, {"X-Repo-Commit": commit})
        self.hub.resolves += 1
        link = f"{self.hub.cdn_url}/cdn/{self.hub.link_version}/{blob.oid}/{name}/{file}"
        if signed_range := self.headers.get("Range"):
            link += f"?{signed_range}"
        linked = {"X-Linked-Etag": f'"{blob.oid}"', "X-Linked-Size": blob.size}
        return self.begin(302, 0, {"Location": link, "X-Repo-Commit": commit, **linked})

    def on_cdn(self, version, oid, name, file):
        self.hub.tokens_seen_by_cdn += "Authorization" in self.headers
        if int(version) != self.hub.link_version:
            raise _RefusedError(403, "Expired")
        # A link is signed for one method, and for one range if it was asked for with one.
        signed_range = urlsplit(self.path).query
        if self.command != "GET" or signed_range not in ("", self.headers.get("Range")):
            raise _RefusedError(403, "BadSignature")
        self.send_blob(name, file, self.hub.blobs[oid], {})

    def send_blob(self, name, file, blob, headers):
        first, length, status = 0, blob.size, 200
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and self.hub.honours_ranges:
            first, last = int(asked[1]), min(int(asked[2] or blob.size), blob.size - 1)
            length, status = last + 1 - first, 206
            headers = {**headers, "Content-Range": f"bytes {first}-{last}/{blob.size}"}
        due = (f for f in self.hub.faults if f.name == file and f.times and length > f.longer_than)
        fault = next(due, Fault(file))
        fault.times -= 1
        if fault.status:
            self.answer({"error": "Fault"}, fault.status, fault.headers)
            return
        self.begin(status, length, {"ETag": f'"{blob.oid}"', **headers})
        if self.command == "HEAD":
            return
        if fault.drop_after is not None and fault.drop_after < length:
            length, self.close_connection = fault.drop_after, True
        while file in self.hub.held and length > 1 << 16:
            time.sleep(0.01)
        self.hub.downloads.append((name, file, first, length))
        with blob.path.open("rb") as source:
            for start in range(first, first + length, 1 << 18):
                count = min(1 << 18, first + length - start)
                self.hub.throttle.take(count)
                if fault.corrupt:
                    self.wfile.write(bytes(count))
                else:
                    self.connection.sendfile(source, start, count)

    def require_writer(self):
        if not (self.signed_in and self.hub.allows_pushes):
            raise _RefusedError(403, "Forbidden")

    def on_create(self):
        self.require_writer()
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        if name in self.hub.repos:
            raise _RefusedError(409, "Conflict")
        self.hub.renamed.pop(name, None)
        private = request.get("private") or request.get("visibility") == "private"
        repo = self.hub.repos[name] = HubRepo(private=bool(private))
        self.hub.commit(repo, {".gitattributes": self.hub.store(b"*.bin filter=lfs\n", False)})
        self.answer({"url": f"{self.hub.url}/{name}"})

    def on_validate(self):
        errors = [{"message": '"base_model" is no model id'}] * (b"base_model: /" in self.body)
        self.answer({"errors": errors}, 400 if errors else 200)

    def on_preupload(self, name):
        files = [{**file, "shouldIgnore": False} for file in json.loads(self.body)["files"]]
        for file in files:
            file["uploadMode"] = "lfs" if file["path"].endswith(_LFS_SUFFIXES) else "regular"
        self.answer({"files": files})

    def on_batch(self):
        self.require_writer()
        actions = {"upload": {"href": f"{self.hub.cdn_url}/upload"}}
        objects = [{**entry, "actions": actions} for entry in json.loads(self.body)["objects"]]
        self.answer({"transfer": "basic", "objects": objects})

    def on_upload(self):
        blob = self.hub.store(self.body, True)
        self.hub.blobs[blob.oid] = blob
        self.answer({})

    def on_xet_token(self):
        self.require_writer()
        url, expiry = f"{self.hub.cdn_url}/xet", int(time.time()) + 3600
        headers = {
            "X-Xet-Cas-Url": url,
            "X-Xet-Access-Token": "x",
            "X-Xet-Token-Expiration": expiry,
        }
        self.answer({"casUrl": url, "accessToken": "x", "exp": expiry}, headers=headers)

    def on_xet_chunks(self):
        self.hub.xet_bytes += len(self.body)
        self.answer({"was_inserted": True})

    def on_xet_shard(self):
        self.answer({"result": 1})

    def on_commit(self, name):
        self.require_writer()
        repo, head, files = self.find(name)
        files = dict(files)
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "header" and value.get("parentCommit", head) != head:
                raise _RefusedError(412, "StaleParent")
            if kind == "file":
                files[value["path"]] = self.hub.store(base64.b64decode(value["content"]), False)
            elif kind == "lfsFile":
                files[value["path"]] = self.hub.blobs[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        commit = self.hub.commit(repo, files)
        self.answer({"commitOid": commit, "commitUrl": f"{self.hub.url}/{name}/commit/{commit}"})


@pytest.fixture
def hub(monkeypatch):
    """A Hub that this process and its children use in place of the real one."""
    with Hub() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
