"""Loopback HTTP servers with scripted failures."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # S3 clients wait for "100 Continue"

    def handle(self):
        self.handle_one_request()

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Connection": "close", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def reply_with_file(self, directory):
        path = directory / urlsplit(self.path).path.lstrip("/")
        self.reply(*((200, path.read_bytes()) if path.is_file() else (404,)))

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_function(handle_request):
    """Call `handle_request(handler)` for each request, and yield the server's URL."""
    methods = {f"do_{method}": handle_request for method in ("GET", "HEAD", "PUT", "POST", "DELETE")}
    with ThreadingHTTPServer(("127.0.0.1", 0), type("ScriptedHandler", (Handler,), methods)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def handle_s3_request(handler, objects, conditional_put):
    """A minimal S3 bucket named `bucket`. `conditional_put(key)` returns the (status, code) of a conditional write."""
    url = urlsplit(handler.path)
    key = unquote(url.path).removeprefix("/bucket").lstrip("/")
    body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
    if handler.command == "PUT" and "If-None-Match" in handler.headers:
        status, code = conditional_put(key)
        handler.reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())
    elif handler.command == "PUT":
        objects[key] = body
        handler.reply(200)
    elif handler.command == "DELETE":
        objects.pop(key, None)
        handler.reply(204)
    elif not key:
        prefix = parse_qs(url.query).get("prefix", [""])[0]
        names = [name for name in objects if name.startswith(prefix)]
        entries = "".join(f"<Contents><Key>{name}</Key><Size>{len(objects[name])}</Size></Contents>" for name in names)
        handler.reply(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())
    elif key in objects:
        handler.reply(200, objects[key], {"ETag": '"0"'})
    else:
        handler.reply(404, b"<Error><Code>NoSuchKey</Code></Error>")
