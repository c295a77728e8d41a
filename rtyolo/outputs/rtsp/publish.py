"""Pushing encoded video to an RTSP server, through `relay`."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import av
from av.stream import Stream

from rtyolo.outputs.video.chunks import VIDEO, Chunk, Muxer
from rtyolo.settings.urls import Url
from rtyolo.system.queue import BoundedQueue

log = logging.getLogger("rtyolo")

_MOST_CHUNKS = 128
_LAST_CHUNKS_SECONDS = 0.3


class Publisher:
    """Never waits for the server. `dropped` is told of each frame that didn't reach it."""

    def __init__(self, name: str, url: Url, dropped: Callable[[int], None]) -> None:
        self._name, self._url, self._dropped = name, url, dropped
        self._feed: _Feed | None = None
        self._templates: Sequence[Stream] = ()

    def begin(self, templates: Sequence[Stream]) -> None:
        self.close(0)
        self._templates = templates

    def write(self, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            if chunk.track == VIDEO and chunk.packet.is_keyframe and not (self._feed and self._feed.alive):
                self.close(0)
                self._feed = _Feed(self._url, self._templates, chunk.time, self._report, self._dropped)
            if self._feed:
                self._feed.put(chunk)

    def close(self, patience: float = _LAST_CHUNKS_SECONDS) -> None:
        feed, self._feed = self._feed, None
        if feed:
            feed.close(patience)

    def _report(self, word: str, rest: str) -> None:
        if word == "dropped":
            self._dropped(int(rest))
        elif word == "up":
            log.info("%s: publishing to %s.", self._name, self._url)
        else:
            log.warning("%s: can't publish to %s: %s. Retrying.", self._name, self._url, rest)


class _Feed:
    """One relay process, and the threads that talk to it."""

    def __init__(
        self,
        url: Url,
        templates: Sequence[Stream],
        start: float,
        report: Callable[[str, str], None],
        dropped: Callable[[int], None],
    ) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("relay.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env={**os.environ, "RTYOLO_RELAY_URL": url.secret},  # Anyone can read a command line.
            start_new_session=True,  # Ctrl-C is for us; the relay ends when its input does.
        )
        self._chunks: BoundedQueue[Chunk] = BoundedQueue()
        self._dropped = dropped
        self._broken = False
        # The first audio chunk is a little earlier than the first frame, and NUT has no negative times.
        muxer = Muxer(self._process.stdin, "nut", templates, start - 10, {"write_index": "0"})
        threading.Thread(target=self._send, args=(muxer,), name="publish", daemon=True).start()
        threading.Thread(target=self._listen, args=(report,), name="publish status", daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def put(self, chunk: Chunk) -> None:
        if chunk.track == VIDEO and (chunk.packet.is_keyframe or not self._broken):
            self._broken = False
        elif chunk.track == VIDEO:
            self._dropped(1)
            return
        if self._chunks.put(chunk, chunk.track, _MOST_CHUNKS):
            # The frames after a lost one can't be decoded, and by now they are stale.
            self._dropped(self._chunks.abandon()[VIDEO] + (chunk.track == VIDEO))
            self._broken = True

    def close(self, patience: float) -> None:
        self._chunks.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        self._process.wait()

    def _send(self, muxer: Muxer) -> None:
        assert self._process.stdin
        with self._process.stdin, suppress(OSError, av.FFmpegError):  # `alive` shows that the relay died.
            try:
                for chunk in self._chunks:
                    muxer.write(chunk)
            finally:
                muxer.close()

    def _listen(self, report: Callable[[str, str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                word, _, rest = line.decode().strip().partition(" ")
                report(word, rest)
