"""RTSP, HTTP, HLS and FFmpeg's other network sources."""

import av

from rtyolo.errors import SourceError, UsageError, first_line
from rtyolo.settings.capture import CaptureOptions
from rtyolo.settings.urls import Url
from rtyolo.sources.camera import Camera, Outage
from rtyolo.sources.decoder import Decoder
from rtyolo.sources.reader import Items, Reading

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "tcp", "udp")

_OPEN_SECONDS = 15
"""For the whole handshake. Each read within it has the shorter `timeout`."""
_SEGMENT_SECONDS = 20
"""HLS says nothing between one segment and the next."""


class NetworkCamera(Camera):
    """A URL that turns out to be a whole file is read as one."""

    def __init__(self, name: str, url: Url, options: CaptureOptions) -> None:
        if url.scheme not in SCHEMES:
            raise UsageError(f"can't read {url.scheme}:// sources. Use one of {', '.join(SCHEMES)}.")
        self._name, self._url, self._options = name, url, options

    def connection(self, reading: Reading) -> Items:
        try:
            with self._open(reading) as decoder:
                decoder.describe(self)
                reading.watch.lap("waiting", 0)
                self.bursts = decoder.container.format.name == "hls"
                if not self.ever_connected and self._is_file(decoder):
                    self.live = self.bursts = False
                    yield from decoder.whole_file()
                    return
                self.total = None
                yield from decoder.live(self._options.timeout + _SEGMENT_SECONDS * self.bursts)
            raise Outage("the stream ended")
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
            if self.ever_connected:  # Some cameras refuse everyone while they start.
                raise Outage("the password was refused") from None
            raise SourceError(f"{self._name}: {self._url} refused the user name or password.") from None
        except av.ProtocolNotFoundError:
            raise SourceError(f"{self._name}: this build of PyAV lacks {self._url.scheme}.") from None
        except (av.ExitError, TimeoutError):
            raise Outage(f"no video for {self._options.timeout:g} s") from None
        except (av.FFmpegError, OSError) as error:
            raise Outage(first_line(error)) from None
        except SourceError as error:
            if self.ever_connected:
                raise Outage(str(error).rstrip(".")) from None
            raise

    def _open(self, reading: Reading) -> Decoder:
        patience = self._options.timeout
        microseconds = str(round(patience * 1e6))
        if self._url.scheme.startswith("rtsp"):
            # The session's description names the codecs, so probing would only add delay.
            options = {
                "rtsp_transport": self._options.rtsp_transport,
                "timeout": microseconds,
                "probesize": "32",
            }
            options["buffer_size"] = str(4 << 20)  # Over UDP, a whole keyframe must fit.
        else:
            options = {"rw_timeout": microseconds, "analyzeduration": "1000000", "live_start_index": "-1"}
            patience += _SEGMENT_SECONDS if self._url.scheme.startswith("http") else 0
        return Decoder(
            self._url.secret,
            f"{self._name} ({self._url})",
            reading,
            container_options={**options, "fpsprobesize": "0"},
            timeout=(_OPEN_SECONDS + self._options.timeout, patience),
        )

    def _is_file(self, decoder: Decoder) -> bool:
        if not self._url.scheme.startswith("http"):
            return False
        return bool(decoder.seconds if self.bursts else decoder.container.size)
