"""RTSP, HTTP, HLS and FFmpeg's other network sources."""

import errno
from dataclasses import replace
from time import perf_counter
from typing import Any

import av

from rtyolo.errors import SourceError, UsageError, first_line
from rtyolo.settings.capture import CaptureOptions
from rtyolo.settings.tls import certificate_problem, tls_options
from rtyolo.settings.urls import Url
from rtyolo.sources.camera import Camera, Outage, Refusal
from rtyolo.sources.decoder import Decoder
from rtyolo.sources.hls import Fetcher
from rtyolo.sources.live import live
from rtyolo.sources.reader import Decoded, Items, Loss, Reading
from rtyolo.sources.sniff import is_file, is_picture
from rtyolo.sources.video import FILE_OPTIONS

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "tcp", "udp")

_OPEN_SECONDS = 15
"""For the whole handshake. Each read within it has the shorter `timeout`."""
_SEGMENT_SECONDS = 20
"""HLS says nothing between one segment and the next."""
_POLLS_A_SECOND = 2
_ALL_BUT_HLS = ",".join(av.formats_available - {"hls"})


class NetworkCamera(Camera):
    """A URL that turns out to be a whole file is read as one."""

    def __init__(self, name: str, url: Url, options: CaptureOptions) -> None:
        if url.scheme not in SCHEMES:
            usable = ", ".join(scheme for scheme in SCHEMES if scheme != "srt")
            raise UsageError(f"can't read {url.scheme}:// sources. Use one of {usable}.")
        self._name, self.url, self._options = name, url, options
        self._http = url.scheme.startswith("http")
        self._polled = False
        self._fetcher: Fetcher | None = None
        """While an HLS stream is open."""

    def connection(self, reading: Reading) -> Items:
        try:
            if not self._polled:
                yield from self._stream(reading)
            if self._polled:
                yield from self._poll(reading)
            if self.live:
                raise self._outage("the stream ended")
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
            raise self._wrong_password() from None
        except av.ProtocolNotFoundError:
            raise SourceError(
                f"{self._name}: this build of PyAV lacks {self.url.scheme}, as its wheels do. "
                "Relay the stream as RTSP, with MediaMTX for example."
            ) from None
        except (av.ExitError, TimeoutError):
            raise self._outage(f"no video for {self._options.timeout:g} s") from None
        except (av.FFmpegError, OSError) as error:
            if error.errno == errno.EIO and (problem := self._certificate_problem()):
                raise self._untrusted(problem) from None
            raise self._outage(first_line(error)) from None
        except SourceError as error:
            if not self.live:
                raise
            raise Refusal(str(error).rstrip("."), str(error)) from None
        finally:
            self._fetcher = None

    def _stream(self, reading: Reading) -> Items:
        """Returns at once from a single picture that is to be polled."""
        decoder, forced = self._open(reading)
        with decoder:
            decoder.describe(self)
            self.bursts = decoder.format == "hls"
            if self._http and not (self.ever_connected or forced):
                if (self._options.detect_fps or self._options.duration) and is_picture(decoder):
                    self._polled = True
                    return
                self.live = not is_file(decoder)
            reading.watch.lap("waiting", 0)
            if self.live:
                self.total = None
                yield from live(decoder, self._options.timeout + _SEGMENT_SECONDS * self.bursts)
                return
            self.bursts = False
            yield from decoder.whole_file()
            if self._fetcher and self._fetcher.failure:
                yield Loss(f"part of {self._name} ({self.url}) is missing: {self._fetcher.failure}.")

    def _poll(self, reading: Reading) -> Items:
        options = self._options
        self.total, self.rate = None, options.camera_fps or options.detect_fps or _POLLS_A_SECOND
        due = perf_counter()
        while not reading.stop.wait(due - perf_counter()):
            with self._open(replace(reading, gpu=None))[0] as decoder:
                reading.watch.lap("waiting", 0)
                packet = next(decoder.packets(), None)
                items = [*decoder.decode(packet), *decoder.drain()] if packet else []
            if not (items and isinstance(items[0], Decoded)):
                raise Outage("it sent a picture that can't be read")
            yield items[0]._replace(stamp=due)
            due = max(due + 1 / self.rate, perf_counter())

    def _open(self, reading: Reading) -> tuple[Decoder, bool]:
        """Also whether it had to be read as bare JPEGs, which only a camera would send."""
        microseconds = str(round(self._options.timeout * 1e6))
        if self.url.scheme.startswith("rtsp"):
            # The session's description names the codecs, so probing would only add delay.
            options = {
                "rtsp_transport": self._options.rtsp_transport,
                "timeout": microseconds,
                "probesize": "32",
            }
            options["buffer_size"] = str(4 << 20)  # Over UDP, a whole keyframe must fit.
            return self._decoder(self.url.secret, reading, options), False
        options = {"rw_timeout": microseconds, "analyzeduration": "1000000"}
        if not self._http:
            return self._decoder(self.url.secret, reading, options), False
        options |= {"format_whitelist": _ALL_BUT_HLS, **FILE_OPTIONS}
        try:
            return self._decoder(self.url.secret, reading, options), False
        except av.InvalidDataError:
            # MJPEG whose parts aren't marked as they should be, as from older ESP32 firmware.
            if not self._is_multipart():
                raise
            return self._decoder(self.url.secret, reading, options, format="mjpeg"), True
        except av.ArgumentError:  # What the whitelist says of HLS.
            self._fetcher = Fetcher(self.url, self._options)
            options = {"analyzeduration": "1000000", "live_start_index": "-1", "http_persistent": "0"}
            more = {"format": "hls", "io_open": self._fetcher.fetch}
            return self._decoder(self._fetcher.location, reading, options, **more), False

    def _decoder(self, location: str, reading: Reading, options: dict[str, str], **more: Any) -> Decoder:
        patience = self._options.timeout
        return Decoder(
            location,
            f"{self._name} ({self.url})",
            reading,
            self._options.video_track,
            container_options={**options, **tls_options(self.url, self._options), "fpsprobesize": "0"},
            timeout=(_OPEN_SECONDS + patience, patience + _SEGMENT_SECONDS * self._http),
            **more,
        )

    def _is_multipart(self) -> bool:
        fetcher = Fetcher(self.url, self._options)
        if not (response := fetcher.get(fetcher.location, {})):
            return False
        with response:
            return response.headers.get_content_maintype() == "multipart"

    def _certificate_problem(self) -> str | None:
        if not self._http:
            return certificate_problem(self.url, self._options)
        fetcher = Fetcher(self.url, self._options)  # It follows redirects, as FFmpeg did.
        if response := fetcher.get(fetcher.location, {}):
            response.close()
        return fetcher.failure if fetcher.untrusted else None

    def _outage(self, reason: str) -> Outage:
        """For HLS, FFmpeg knows only that it was given nothing."""
        if not (self._fetcher and self._fetcher.failure):
            return Outage(reason)
        if self._fetcher.untrusted:
            return self._untrusted(self._fetcher.failure)
        return Outage(self._fetcher.failure)

    def _untrusted(self, problem: str) -> Refusal:
        return Refusal(problem, f"{self._name}: can't use {self.url}: {problem}.")

    def _wrong_password(self) -> Refusal:
        verdict = f"{self._name}: {self.url} refused the user name or password."
        return Refusal("the password was refused", verdict, slow=True)
