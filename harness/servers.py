"""HTTP servers on loopback, and certificates for them."""

import ssl
import subprocess
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from harness.support import program


def certificate(folder, name, names="IP:127.0.0.1"):
    """A self-signed one. Its key is beside it, as NAME.key."""
    path = folder / f"{name}.pem"
    kind = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"
    subject = "-subj", f"/CN={name}", "-addext", f"subjectAltName={names}"
    command = [program("openssl"), "req", "-x509", *kind, *subject, "-out", path]
    subprocess.run([*command, "-keyout", path.with_suffix(".key")], check=True, capture_output=True)
    return path


@contextmanager
def http_server(handler, certificate=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # Readers hang up when they have had enough.
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def answering(answer, folder=None):
    """A handler that calls `answer(request)`, and serves the folder where that returns NotImplemented."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *given):
            super().__init__(*given, directory=folder)

        def do_GET(self):
            if answer(self) is NotImplemented:
                super().do_GET()

        def reply(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    return Handler
