"""A real nginx on loopback, as the TLS proxy of docs/web.md."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

from harness.mosquitto import certificate
from harness.support import free_port, program, wait_for

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {crt};
        ssl_certificate_key {key};
        location /cameras/ {{
            proxy_pass {upstream};
            proxy_set_header Host $host;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}
}}
"""


@contextmanager
def tls_proxy(folder, upstream):
    """Gives the address at which `upstream` is served, under a prefix."""
    port, crt = free_port(), certificate(folder, "proxy")
    config = folder / "nginx.conf"
    config.write_text(_CONFIG.format(port=port, crt=crt, key=crt.with_suffix(".key"), upstream=upstream))
    nginx = shutil.which("/usr/sbin/nginx") or program("nginx")

    def listening():
        assert process.poll() is None, (folder / "nginx.log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return True

    with subprocess.Popen([nginx, "-p", folder, "-c", config, "-e", folder / "nginx.log"]) as process:
        try:
            wait_for(listening)
            yield f"https://127.0.0.1:{port}/cameras/"
        finally:
            process.kill()
