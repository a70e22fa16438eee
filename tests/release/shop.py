"""A loopback server for the stored runs to send to."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received.append(f"{self.command} {self.path}")
        body = f"{self.server.word} {self.path}".encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        self.do_POST()


@contextlib.contextmanager
def open_shop(word):
    """It is at `address`, lists its requests in `received`, and starts each reply with `word`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.word = word
        server.received = []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
