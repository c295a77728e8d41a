"""Tells whether what an HTTP server sends is a picture, a file or a camera."""

from time import perf_counter

from rtyolo.sources.decoder import OPENING_PACKETS, Decoder

_SPAN_SECONDS = 0.25
_FILE_SPEED = 1.5
_CLOCKLESS_FILE_SPEED = 6.0
"""Frames with no timestamps are counted at 25 a second, and a camera may send many more."""
_LONGEST_BACKLOG_SECONDS = 30
"""No camera has more ready for a newcomer."""
_MOST_BYTES = 64 << 20


def is_picture(decoder: Decoder) -> bool:
    if decoder.format != "image2" and not decoder.format.endswith("_pipe"):
        return False
    packets = decoder.packets()
    first = [packet for packet in (next(packets, None), next(packets, None)) if packet]
    decoder.ahead.extendleft(reversed(first))
    return len(first) == 1


def is_file(decoder: Decoder) -> bool:
    if decoder.format == "mpjpeg":  # Some cameras declare a length, and a vast one.
        return False
    if decoder.format == "hls":
        return bool(decoder.seconds)
    # Written to a pipe, an AVI claims 2**30 frames.
    indexed = decoder.seconds and 0 < decoder.video.frames < 1 << 30
    return bool(decoder.container.size or indexed) or _outruns_the_clock(decoder)


def repeats(decoder: Decoder, opening: list[tuple[int | None, int]]) -> bool:
    """Whether it starts as an earlier connection did, byte for byte, which a camera's video never does."""
    read, decoder.ends_abruptly = [], lambda: True
    for packet in decoder.packets():
        read.append(packet)
        if len(decoder.opening) == OPENING_PACKETS or decoder.opening != opening[: len(decoder.opening)]:
            break
    decoder.ahead.extend(read)
    return decoder.opening == opening


def _outruns_the_clock(decoder: Decoder) -> bool:
    """Reads ahead until the stream ends or is far ahead, as only a file can, or slows to a camera's pace."""
    speed, step = _CLOCKLESS_FILE_SPEED if decoder.clockless else _FILE_SPEED, 1 / (decoder.rate or 25)
    read, size, seconds, last = [], 0, 0.0, None
    span_began, span_seconds = perf_counter(), 0.0
    try:
        for packet in decoder.packets():
            read.append(packet)
            size += packet.size
            if packet.stream is decoder.video:
                stamp = decoder.stamp(packet.dts)
                # Either the stamps or the declared rate may be wrong, so go by the slower.
                seconds += step if stamp is None or last is None else min(max(stamp - last, 0), step)
                last = stamp
            if seconds > _LONGEST_BACKLOG_SECONDS or size > _MOST_BYTES:
                return True
            if (spent := perf_counter() - span_began) >= _SPAN_SECONDS:
                if seconds - span_seconds < speed * spent or decoder.reading.stop.is_set():
                    return False
                span_began, span_seconds = span_began + spent, seconds
        return True
    finally:
        decoder.ahead.extendleft(reversed(read))
