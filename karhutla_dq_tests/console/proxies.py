"""A reverse proxy of the tests' own, which can speak HTTPS or ask for a login."""

import ssl
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class _Forwarding(BaseHTTPRequestHandler):
    def forward(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.paths.append(self.path)
        if proxy.is_down or any(self.headers.get(name) != value for name, value in proxy.login.items()):
            status, headers, content = 502 if proxy.is_down else 302, [("Location", "/login")], b"<h1>No</h1>"
        else:
            with closing(HTTPConnection(proxy.target)) as behind:
                behind.request(self.command, self.path, body, {**self.headers, "X-Forwarded-Proto": proxy.scheme})
                reply = behind.getresponse()
                status, headers, content = reply.status, reply.getheaders(), reply.read()
        self.send_response(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass


@contextmanager
def proxy_to(url, pems=None, login=None):
    """With `pems` it speaks HTTPS. It sends a request that lacks the headers in `login` to a login page."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Forwarding) as proxy:
        proxy.target, proxy.login, proxy.paths, proxy.is_down = urlsplit(url).netloc, login or {}, [], False
        proxy.scheme = "https" if pems else "http"
        proxy.url = f"{proxy.scheme}://127.0.0.1:{proxy.server_port}"
        if pems:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(pems / "server.pem", pems / "server.key")
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()
