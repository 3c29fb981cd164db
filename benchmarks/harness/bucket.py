"""A folder served as a read-only S3 bucket on 127.0.0.1, with a delay before each answer.

moto would take most of the machine's time for itself, so this speaks only GET and HEAD, and lets the kernel send.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass
class Bucket:
    environment: dict[str, str]  # for its clients
    sent: int = 0  # bytes


@contextmanager
def served(folder: Path, delay: float) -> Iterator[Bucket]:
    """The folder is s3://bucket."""
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            time.sleep(delay)
            path = (folder / unquote(urlsplit(self.path).path).removeprefix("/bucket").lstrip("/")).resolve()
            if not (path.is_file() and path.is_relative_to(folder.resolve())):
                return self.send_error(404)
            size, asked = path.stat().st_size, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
            start, stop = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
            self.send_response(206 if asked else 200)
            headers = {"Content-Length": stop - start, "ETag": '"1"', "Last-Modified": self.date_time_string(0)}
            for name, value in (
                headers | ({"Content-Range": f"bytes {start}-{stop - 1}/{size}"} if asked else {})
            ).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                with path.open("rb") as file, suppress(ConnectionError):
                    sent = self.connection.sendfile(file, start, stop - start)
                    with lock:
                        bucket.sent += sent

        do_HEAD = do_GET

        def log_message(self, *arguments: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        credentials = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        addresses = {"AWS_ENDPOINT_URL": url, "FSSPEC_S3_ENDPOINT_URL": url, "NO_PROXY": "127.0.0.1"}
        bucket = Bucket({**credentials, **addresses, "AWS_EC2_METADATA_DISABLED": "true"})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield bucket
        finally:
            server.shutdown()
