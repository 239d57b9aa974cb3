"""As much of S3 as Fulmar uses, in memory. Each client gets an endpoint of its own on loopback,
which counts its requests and can be slowed."""

import contextlib
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from email.utils import formatdate
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

# Replies share an endpoint's bandwidth in pieces of this size.
PIECE_BYTES = 32 << 10


@dataclass(frozen=True)
class Object:
    contents: bytes
    etag: str = field(default_factory=lambda: f'"{uuid.uuid4().hex}"')
    modified: float = field(default_factory=time.time)


@dataclass
class Bucket:
    objects: dict[str, Object] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Reply:
    status: HTTPStatus
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class Endpoint(ThreadingHTTPServer):
    """`requests` counts by folder, but for data files, whose reads are `footer` or `columns`."""

    request_queue_size = 256

    def __init__(self, bucket: Bucket) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.bucket, self.url = bucket, f"http://127.0.0.1:{self.server_port}"
        self.delay_s, self.bytes_per_second, self.free_at = 0.0, float("inf"), 0.0
        self.requests: Counter[str] = Counter()
        self.bytes_sent = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def wait_for_room(self, size: int) -> None:
        with self.bucket.lock:
            self.bytes_sent += size
            now = time.monotonic()
            self.free_at = max(self.free_at, now) + size / self.bytes_per_second
            wait = self.free_at - now
        if wait > 0:
            time.sleep(wait)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Endpoint

    def handle(self) -> None:
        # A client cancels a request by hanging up.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *_: object) -> None:
        pass

    def answer(self) -> None:
        url = urlsplit(self.path)
        key, query = unquote(url.path)[1:].partition("/")[2], dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket = self.server.bucket
        with bucket.lock:
            self.server.requests[self.kind(key or query.get("prefix", ""))] += 1
        time.sleep(self.server.delay_s)
        with bucket.lock:
            match self.command, bool(key):
                case "GET", False:
                    reply = listing(bucket, query)
                case "POST", False:
                    reply = delete_all(bucket, body)
                case "GET" | "HEAD", True:
                    reply = self.read(bucket.objects.get(key))
                case "PUT", True if not query:
                    reply = self.put(bucket, key, body)
                case "DELETE", True:
                    bucket.objects.pop(key, None)
                    reply = Reply(HTTPStatus.NO_CONTENT)
                case _:
                    reply = Reply(HTTPStatus.BAD_REQUEST, b"the stand-in does not do that")
        self.send(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def kind(self, key: str) -> str:
        folder, found = [*key.split("/"), ""][1], self.server.bucket.objects.get(key)
        if folder != "data" or self.command != "GET" or not found:
            return folder
        size = len(found.contents)
        return "footer" if self.span(size).stop == size else "columns"

    def span(self, size: int) -> range:
        first, last = self.headers.get("Range", "0-").removeprefix("bytes=").split("-")
        if not first:
            return range(max(size - int(last), 0), size)
        return range(int(first), min(int(last) + 1, size) if last else size)

    def read(self, found: Object | None) -> Reply:
        if not found:
            return Reply(HTTPStatus.NOT_FOUND)
        headers = {"ETag": found.etag, "Last-Modified": formatdate(found.modified, usegmt=True)}
        if "Range" not in self.headers:
            return Reply(HTTPStatus.OK, found.contents, headers)
        span = self.span(len(found.contents))
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{len(found.contents)}"
        return Reply(HTTPStatus.PARTIAL_CONTENT, found.contents[span.start : span.stop], headers)

    def put(self, bucket: Bucket, key: str, body: bytes) -> Reply:
        found, expected = bucket.objects.get(key), self.headers.get("If-Match")
        is_taken = found and "If-None-Match" in self.headers
        if is_taken or (expected and expected != (found and found.etag)):
            return Reply(HTTPStatus.PRECONDITION_FAILED)
        bucket.objects[key] = Object(body)
        return Reply(HTTPStatus.OK, headers={"ETag": bucket.objects[key].etag})

    def send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for name, value in (reply.headers | {"Content-Length": str(len(reply.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        for start in range(0, 0 if self.command == "HEAD" else len(reply.body), PIECE_BYTES):
            piece = reply.body[start : start + PIECE_BYTES]
            self.server.wait_for_room(len(piece))
            self.wfile.write(piece)


def listing(bucket: Bucket, query: dict[str, str]) -> Reply:
    """All on one page."""
    prefix, after, entries = query.get("prefix", ""), query.get("start-after", ""), {}
    for key in sorted(key for key in bucket.objects if key.startswith(prefix) and key > after):
        found = bucket.objects[key]
        if "delimiter" in query and (end := key.find("/", len(prefix)) + 1):
            entries[key[:end]] = tag("CommonPrefixes", tag("Prefix", escape(key[:end])))
            continue
        modified = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(found.modified))
        fields = {"Key": key, "Size": len(found.contents), "ETag": found.etag}
        fields["LastModified"] = modified
        entries[key] = tag("Contents", *(tag(name, escape(str(it))) for name, it in fields.items()))
    return Reply(HTTPStatus.OK, tag("ListBucketResult", *entries.values()).encode())


def delete_all(bucket: Bucket, request: bytes) -> Reply:
    keys = [key.text or "" for key in ElementTree.fromstring(request).findall(".//{*}Key")]
    for key in keys:
        bucket.objects.pop(key, None)
    deleted = (tag("Deleted", tag("Key", escape(key))) for key in keys)
    return Reply(HTTPStatus.OK, tag("DeleteResult", *deleted).encode())


def tag(name: str, *contents: str) -> str:
    return f"<{name}>{''.join(contents)}</{name}>"
