"""Any number of cameras on this machine, from one clip, with nothing but PyAV: MPEG-TS over HTTP."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import av


def repeat(clip, target, frames, kind=None, **options):
    """Copy a clip that has no B-frames, over and over. Yields after each frame."""
    with av.open(str(clip)) as source, av.open(target, "w", kind, **options) as output:
        video = source.streams.video[0]
        stream, period = output.add_stream_from_template(video), 1 / video.average_rate
        coded = [(bytes(packet), packet.is_keyframe) for packet in source.demux(video) if packet.size]
        for frame in range(frames):
            data, is_keyframe = coded[frame % len(coded)]
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, period, is_keyframe
            packet.pts = packet.dts = frame
            packet.duration = 1
            output.mux(packet)
            yield frame * period


@contextmanager
def loopback_cameras(clip, frames):
    """Gives a URL, under which every path is a camera that plays so many frames in real time."""
    written, pieces = [], []
    sink = SimpleNamespace(write=lambda data: written.append(bytes(data)))
    for due in repeat(clip, sink, frames, "mpegts", options={"flush_packets": "1"}):
        pieces.append((float(due), b"".join(written)))
        written.clear()
    stopping = threading.Event()

    class Camera(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: video/mp2t\r\n\r\n")
                start = time.monotonic()
                for due, piece in pieces:
                    if stopping.wait(start + due - time.monotonic()):
                        break
                    self.wfile.write(piece)

    class Server(ThreadingHTTPServer):
        request_queue_size = 512  # They all connect at once.

    with Server(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            stopping.set()
            server.shutdown()
