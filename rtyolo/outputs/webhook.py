"""Posts each event's JSON line to a URL, in order. The URL is a secret, so no message holds its path."""

from __future__ import annotations

import base64
import logging
import re
import ssl
import threading
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from time import monotonic
from urllib.parse import quote

from rtyolo.errors import OptionError, OutputError, first_line
from rtyolo.outputs.sinks import MOST_EVENTS, Dropped
from rtyolo.results import JsonLine
from rtyolo.settings.tls import service_context
from rtyolo.settings.urls import Url, expand
from rtyolo.settings.watching import RunOptions, secret_url
from rtyolo.system.control import Control, Grace
from rtyolo.system.queue import BoundedQueue
from rtyolo.system.stopwatch import Stopwatch

log = logging.getLogger("rtyolo")

TIMEOUT_SECONDS = 5.0
PAUSES_SECONDS = (1.0, 2.0, 4.0, 8.0)
"""Before each retry."""


class Receiver:
    def __init__(self, url: Url) -> None:
        self.url = url
        self._tls = service_context() if url.scheme == "https" else None
        target = quote(url.path.partition("#")[0], "%/?:@!$&'()*+,;=[]", errors="surrogateescape")
        self._target = target if target.startswith("/") else f"/{target}"
        self._headers = {"Content-Type": "application/json", "User-Agent": "rtyolo"}
        if url.username is not None:
            login = f"{url.username}:{url.password or ''}".encode(errors="surrogateescape")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"

    def post(self, body: bytes) -> tuple[str, bool]:
        """What went wrong, if anything, and whether another try could help. No redirect is followed."""
        host, port = self.url.host, self.url.port or (443 if self._tls else 80)
        connection = (
            HTTPSConnection(host, port, timeout=TIMEOUT_SECONDS, context=self._tls)
            if self._tls
            else HTTPConnection(host, port, timeout=TIMEOUT_SECONDS)
        )
        try:
            with closing(connection):
                connection.request("POST", self._target, body, self._headers)
                with connection.getresponse() as response:
                    status = response.status
        except ssl.SSLCertVerificationError as error:
            return f"its certificate is not trusted: {error.verify_message.rstrip('.')}", False
        except OSError as error:
            return first_line(error).rstrip("."), True
        except HTTPException:  # Its text could echo the request.
            return "its answer is not HTTP", True
        hint = ", a redirect; give the final address" * (300 <= status < 400)
        return f"it answered {status}{hint}" * (status >= 300), status in (408, 429) or status >= 500


class Webhook:
    def __init__(self, options: RunOptions, control: Control, dropped: Dropped) -> None:
        url = secret_url("webhook", options.webhook or "", "http")
        if url.username is not None and re.search(r"://.*[/?#].*@", expand(options.webhook or "")):
            # Either side of that @ could be the host.
            raise OptionError(
                "webhook", "with a login, write / ? # in a password as %2F %3F %23, and a later @ as %40."
            )
        self._receiver = Receiver(url)
        self._control, self._dropped = control, dropped
        self._queue: BoundedQueue[JsonLine] = BoundedQueue()
        self._posting: list[JsonLine] = []
        self._problem, self._posted_at, self._file_lost_to = "", 0.0, ""
        self._failing, self._given_up = threading.Event(), threading.Event()
        self._thread = control.spawn("webhook", self._work, may_hang=True)

    def put(self, line: JsonLine) -> None:
        if line.event and self._queue.put(line, line.source, MOST_EVENTS):
            self._lose([line])

    def wait_for_room(self, source: str) -> None:
        """Only a receiver that is taking events is waited for."""
        if not self._control.stopping.is_set():
            self._queue.wait_for_room(source, MOST_EVENTS // 2, self._failing)

    def ended(self, source: str) -> None:
        pass

    def close(self) -> None:
        self._queue.close()
        self._posted_at = monotonic()
        while self._thread.is_alive() and self._worth_waiting():
            self._thread.join(0.05)
        self._given_up.set()
        self._lose([*self._posting, *self._queue.take_all()])
        if self._file_lost_to:
            self._control.fail(
                OutputError(f"events did not reach {self._receiver.url}: {self._file_lost_to}.")
            )

    def _worth_waiting(self) -> bool:
        """A file's events are retried until the order to stop; a camera's go while they are being taken."""
        if monotonic() < self._posted_at + Grace.STALLED:
            return not self._control.overdue(Grace.RECORDINGS)
        waiting = [*self._posting, *self._queue.waiting()]
        return not self._control.stopping.is_set() and not all(line.live for line in waiting)

    def _work(self, _: Stopwatch) -> None:
        for line in self._queue:
            self._posting = [line]
            problem, passing = self._post(line)
            if self._given_up.is_set() or (passing and self._queue.closed):
                return  # The receiver is down, and `close` counts what is left.
            self._posting = []
            if problem:
                self._lose([line])

    def _post(self, line: JsonLine) -> tuple[str, bool]:
        for pause in (*PAUSES_SECONDS, None):
            problem, passing = self._receiver.post(line.text)
            if problem and not self._problem:
                log.warning("webhook %s: %s.%s", self._receiver.url, problem, " Retrying." * passing)
            elif self._problem and not problem:
                log.info("webhook %s: it takes events again.", self._receiver.url)
            self._problem = problem
            if problem:
                self._failing.set()
            else:
                self._failing.clear()
                self._posted_at = monotonic()
            if not passing or pause is None or self._given_up.wait(pause):
                break
        return problem, passing

    def _lose(self, lines: list[JsonLine]) -> None:
        if not all(line.live for line in lines):
            self._file_lost_to = self._file_lost_to or self._problem or "it was too slow"
        for source, count in Counter(line.source for line in lines).items():
            self._dropped(source, "webhook", count)
