"""Connections to an MQTT broker. Each has a thread of its own and reconnects by itself."""

from __future__ import annotations

import secrets
import ssl
import sys
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rtyolo.errors import OptionError, UsageError, first_line
from rtyolo.settings.urls import Url
from rtyolo.settings.watching import RunOptions

if TYPE_CHECKING:
    from paho.mqtt.client import MQTTMessage
    from paho.mqtt.reasoncodes import ReasonCode

KEEPALIVE_SECONDS = 10
LONGEST_RETRY_SECONDS = 5

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Broker:
    url: Url
    tls: ssl.SSLContext | None

    @classmethod
    def named_in(cls, options: RunOptions) -> Broker:
        try:
            url = Url.parse(options.mqtt or "")
        except UsageError as error:
            example = "rtsp://user:password@host:554/path"
            raise OptionError("mqtt", str(error).replace(example, "mqtt://user:password@host")) from None
        if url.scheme not in _PORTS:
            raise OptionError("mqtt", f"{url} does not start with mqtt:// or mqtts://.")
        try:
            url.host.encode("idna")
        except UnicodeError:
            raise OptionError("mqtt", f"{url.host} is not a host name.") from None
        for key in "mqtt_ca", "mqtt_cert", "mqtt_key":
            if getattr(options, key) and url.scheme != "mqtts":
                raise OptionError(key, "needs a URL that starts with mqtts://.")
        return cls(url, _tls(options) if url.scheme == "mqtts" else None)


def _tls(options: RunOptions) -> ssl.SSLContext:
    if options.mqtt_key and not options.mqtt_cert:
        raise OptionError("mqtt_key", "needs its certificate too.")
    try:
        context = ssl.create_default_context(cafile=options.mqtt_ca)
    except OSError as error:
        raise OptionError("mqtt_ca", f"can't read {options.mqtt_ca}: {first_line(error)}.") from None
    # Python 3.13 turns this on, and it refuses the home-made authorities that most brokers use.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if options.mqtt_cert:
        try:  # Without a password to try, OpenSSL would prompt for one.
            context.load_cert_chain(options.mqtt_cert, options.mqtt_key, password="")
        except OSError as error:
            problem = f"can't read {options.mqtt_cert} and its unencrypted key: {first_line(error)}."
            raise OptionError("mqtt_cert", problem) from None
    return context


class Connection:
    """Subclasses hear of changes on the connection's thread."""

    def __init__(self, broker: Broker, will_topic: str | None = None) -> None:
        try:
            from paho.mqtt.client import Client
            from paho.mqtt.enums import CallbackAPIVersion
        except ImportError:
            raise OptionError("mqtt", "needs its extra: pip install 'rtyolo[mqtt]'.") from None
        self.broker, self.closing, self.closed = broker, False, threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, f"rtyolo{secrets.token_hex(8)}")
        url, self._accepted = broker.url, False
        if url.username is not None:
            client.username_pw_set(url.username, url.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        if will_topic:
            client.will_set(will_topic, "offline", qos=1, retain=True)
        client.max_inflight_messages_set(0)
        client.reconnect_delay_set(1, LONGEST_RETRY_SECONDS)
        client.on_connect, client.on_connect_fail = self._answered, self._failed
        client.on_disconnect = self._disconnected
        client.connect_async(url.host, url.port or _PORTS[url.scheme], KEEPALIVE_SECONDS)

    def up(self) -> None:
        pass

    def down(self, reason: str, refused: bool) -> None:
        """`refused` means that the login or the certificate is wrong, so trying again is unlikely to help."""

    def close(self) -> None:
        """Never waits: `closed` is set when the broker has been told."""
        self.closing = True
        if not self.client.is_connected():
            self.closed.set()
        self.client.disconnect()

    def _answered(self, client: Any, data: Any, flags: Any, code: ReasonCode, properties: Any) -> None:
        if code.is_failure:
            refused = str(code) in ("Not authorized", "Bad user name or password")
            self._ended("the user name or password was refused" if refused else str(code).lower(), refused)
        elif self.closing:
            self.client.disconnect()
        else:
            self._accepted = True
            self.up()

    def _disconnected(self, *_: Any) -> None:
        wish = "a client certificate" if self.broker.tls else "mqtts://"
        self._ended("the connection ended" if self._accepted else f"it hung up at once; it may want {wish}")

    def _failed(self, *_: Any) -> None:
        # paho calls this while it handles the error, but doesn't pass it.
        error = sys.exception() or OSError()
        if isinstance(error, ssl.SSLCertVerificationError):
            self._ended(f"its certificate is not trusted: {error.verify_message.rstrip('.')}", refused=True)
        else:
            self._ended(f"can't connect: {first_line(error).rstrip('.')}")
        if self.closing:
            self.client.disconnect()

    def _ended(self, reason: str, refused: bool = False) -> None:
        if self.closing:
            self.closed.set()
        else:
            self.down(reason, refused)


class Presence(Connection):
    """Keeps "online" or "offline" in a retained topic. A connection has one will, so each needs its own."""

    def __init__(self, broker: Broker, topic: str, online: bool) -> None:
        super().__init__(broker, topic)
        self._topic, self._online = topic, online
        self.client.on_message = self._heard
        self.client.loop_start()

    def set(self, online: bool) -> None:
        self._online = online
        self._say()

    def up(self) -> None:
        self._say()
        self.client.subscribe(self._topic)

    def close(self) -> None:
        self.set(False)
        super().close()

    def _say(self) -> None:
        # Every new connection says it afresh; at QoS 1 a stale state could be sent again after that.
        while self.client.is_connected():
            online = self._online
            self.client.publish(self._topic, "online" if online else "offline", retain=True)
            if online == self._online:  # Otherwise another thread's newer word may have gone out first.
                return

    def _heard(self, client: Any, data: Any, message: MQTTMessage) -> None:
        # After a power cut, the old connection's will can come later than this one's first word.
        if self._online and message.payload == b"offline":
            self._say()
