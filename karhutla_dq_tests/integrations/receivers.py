"""A webhook receiver and an SMTP server, on loopback."""

import email
import email.policy
import json
import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

SECRET = "hook-s3cret"


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = 503 if self.server.down else self.server.answer(body)
        (self.server.received if status == 200 else self.server.refused).append(body)
        self.send_response(status)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class _Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 loopback\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                content = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(email.message_from_bytes(content, policy=email.policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def _serving(handler, url):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.received, server.refused, server.down, server.daemon_threads = [], [], False, True
        server.answer = lambda body: 200
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.url = url.format(server.address)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def webhook():
    """`.url` is for Apprise, and `.received` holds each JSON body. While `.down`, they go to `.refused`.

    `.answer` gives a body's status, so a test can replace it with a service's limits.
    """
    return _serving(_Webhook, f"json://{{}}/{SECRET}")


def mailbox():
    return _serving(_Smtp, "mailto://{}?from=dq@example.test&to=team@example.test&smtp=127.0.0.1")
