"""Fetches an HLS stream's playlists and segments for FFmpeg, which would not check their certificates."""

import io
import re
import ssl
from base64 import b64encode
from http.client import HTTPException, HTTPResponse
from urllib import request
from urllib.error import HTTPError
from urllib.parse import quote, urljoin

import av

from rtyolo.errors import first_line
from rtyolo.settings.capture import CaptureOptions
from rtyolo.settings.tls import distrust, tls_context
from rtyolo.settings.urls import Url

_MOST_BYTES = 256 << 20
_LINK = re.compile(r'(?m)(?<=URI=")[^"]+|^[^#\s].*?(?=\s*$)')


class Fetcher:
    """`fetch` is for PyAV's `io_open`, where an exception would be printed. So failures are kept instead."""

    def __init__(self, url: Url, options: CaptureOptions) -> None:
        self.location = url.without_login
        self.failure: str | None = None
        self.untrusted = False
        self._timeout = options.timeout
        logins = request.HTTPPasswordMgrWithDefaultRealm()
        if url.username is not None:
            logins.add_password(None, urljoin(self.location, "/"), url.username, url.password or "")
        self._opener = request.build_opener(
            request.HTTPSHandler(context=tls_context(options)),
            request.HTTPBasicAuthHandler(logins),
            request.HTTPDigestAuthHandler(logins),
            request.HTTPCookieProcessor(),
        )

    def fetch(self, location: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
        data = b""
        if response := self.get(location.removeprefix("crypto+"), options):
            try:
                with response:
                    data = response.read(
                        _MOST_BYTES if response.length is None else min(response.length, _MOST_BYTES)
                    )
                    if response.length:
                        self.failure = "a segment was cut short"
            except (OSError, HTTPException) as error:
                self.failure = first_line(error)
            if location.startswith("crypto+"):
                data = self._decrypted(data, options["key"], options["iv"])
            elif data.startswith(b"#EXTM3U"):  # FFmpeg can't know where a redirect led.
                text = data.decode(errors="replace")
                data = _LINK.sub(lambda link: urljoin(response.url, link[0]), text).encode()
        return io.BytesIO(data)

    def get(self, location: str, options: dict[str, str]) -> HTTPResponse | None:
        headers = {"User-Agent": "rtyolo"}
        if end := int(options.get("end_offset", 0)):
            headers["Range"] = f"bytes={options.get('offset', 0)}-{end - 1}"
        try:
            if not location.startswith(("http://", "https://")):
                raise ValueError
            asked = request.Request(quote(location, "%/:?=&#@[]!$'()*+,;"), headers=headers)
            response: HTTPResponse = self._opener.open(asked, timeout=self._timeout)
        except HTTPError as error:
            self.failure = f"the server answered {error.code}"
        except OSError as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, ssl.SSLCertVerificationError):
                self.failure, self.untrusted = distrust(cause), True
            else:
                self.failure = first_line(cause if isinstance(cause, OSError) else error)
        except (ValueError, HTTPException):  # Their text may hold the URL.
            self.failure = "its playlist or an answer can't be understood"
        else:
            return response
        return None

    def _decrypted(self, data: bytes, key: str, iv: str) -> bytes:
        """AES-128, by FFmpeg's own protocol for it."""
        location = f"crypto:data:video/mp2t;base64,{b64encode(data).decode()}"
        try:
            with av.open(location, "r", "data", container_options={"key": key, "iv": iv}) as raw:
                return b"".join(map(bytes, raw.demux()))
        except av.FFmpegError:
            self.failure = self.failure or "a segment can't be decrypted"
            return b""
