"""A real MediaMTX on loopback, and FFmpeg processes that play cameras on it."""

import json
import socket
import subprocess
from contextlib import suppress

from harness.support import free_port, program, wait_for


class MediaMtx:
    """With `login`, a (user, password) pair, readers must give it.

    With a `certificate` from harness/servers.py, it also serves RTSPS on `tls_port`.
    """

    def __init__(self, folder, login=None, hls=False, udp=False, certificate=None):
        self.port, self.hls_port, self.tls_port = free_port(), free_port(), free_port()
        rtp = _even_udp_port() if udp else 8000
        user, password = login or ("any", "")
        settings = {
            "logLevel": "info",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp", "udp"] if udp else ["tcp"],
            "rtpAddress": f"127.0.0.1:{rtp}",
            "rtcpAddress": f"127.0.0.1:{rtp + 1}",
            "hls": hls,
            "hlsAddress": f"127.0.0.1:{self.hls_port}",
            "hlsVariant": "mpegts",
            "hlsAlwaysRemux": True,
            **dict.fromkeys(["rtmp", "webrtc", "srt"], False),
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": user, "pass": password, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
        }
        if certificate:
            settings |= {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{self.tls_port}"}
            settings |= {
                "rtspServerCert": str(certificate),
                "rtspServerKey": str(certificate.with_suffix(".key")),
            }
        self._config, self._log = folder / f"mediamtx-{self.port}.yml", folder / f"mediamtx-{self.port}.log"
        self._config.write_text(json.dumps(settings))
        self._cameras = []
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self._log.open("w") as log:
            command = [program("mediamtx"), self._config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self._config.parent)
        wait_for(self._listening)

    def stop(self):
        for process in (*self._cameras, self.process):
            process.kill()
            process.wait()

    def url(self, path="cam", login=""):
        return f"rtsp://{login}{'@' if login else ''}127.0.0.1:{self.port}/{path}"

    def camera(self, clip, path="cam", codec=("-c", "copy"), pace=("-re",)):
        """Play a clip in a loop at its own speed. Returns the process, once the server has the stream."""
        before = self.publications(path)
        source = ["-v", "quiet", "-nostdin", *pace, "-stream_loop", "-1", "-i", clip]
        sink = ["-f", "rtsp", "-rtsp_transport", "tcp", self.url(path)]
        self._cameras.append(subprocess.Popen([program("ffmpeg"), *source, *codec, *sink]))
        wait_for(lambda: self.publications(path) > before)
        return self._cameras[-1]

    def log(self):
        return self._log.read_text()

    def publications(self, path):
        return self.log().count(f"is publishing to path '{path}'")

    def _listening(self):
        assert self.process.poll() is None, self.log()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
            return True
        return False


def _even_udp_port():
    return next(port for port in (free_port(socket.SOCK_DGRAM) for _ in range(100)) if port % 2 == 0)
