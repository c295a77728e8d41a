"""A real Ray cluster on one machine, whose nodes can't see the driver's files."""

import os
import secrets
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from harness.support import free_port


class Nodes:
    """`hidden` is an empty folder to every node. `scratch` must be a short path, since sockets go in it."""

    def __init__(self, scratch, hidden, **settings):
        interfaces = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
        assert interfaces == ["lo"] and socket.if_nameindex()[0][1] == "lo", "run this through test_ray.py"
        self._scratch, self._hidden, self._port = Path(scratch), hidden, free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.environment = os.environ | {
            "HOME": str(scratch),
            "RAY_TMPDIR": str(scratch),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_agent_register_timeout_ms": "100000",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            **settings,
        }
        self.raylets = []

    def add(self, *flags, **environment):
        name = f"node{len(self.raylets) + 1}"
        head = ["--head", f"--port={self._port}", "--include-dashboard=false", "--no-monitor"]
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--disable-usage-stats", *flags]
        start += [f"--address={self.address}"] if self.raylets else head
        start += [
            "--node-ip-address=127.0.0.1",
            "--object-store-memory=80000000",
            "--include-log-monitor=false",
        ]
        prepare = 'hostname "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
        log = self._scratch / f"{name}.log"
        with log.open("w") as output:
            status = subprocess.call(
                ["unshare", "--mount", "--uts", "sh", "-c", prepare, "sh", name, self._hidden, *start],
                env=self.environment | {"RTYOLO_CACHE": str(self._scratch / name)} | environment,
                stdout=output,
                stderr=output,
                timeout=120,
            )
        assert status == 0, log.read_text()
        found = (one for one in psutil.process_iter() if one.name() == "raylet" and one not in self.raylets)
        self.raylets.append(next(found))
