"""What an HTTP server sends is told apart as a camera, a file or a picture; and cameras that refuse us."""

import threading
import time
from contextlib import closing
from itertools import count, islice, repeat

import av
import cv2
import pytest

import rtyolo
from harness.reading import items_of, only, reader_of
from harness.servers import answering, http_server
from harness.support import wait_for
from harness.toy import ffmpeg, scene
from rtyolo.errors import SourceError
from rtyolo.sources import camera
from rtyolo.sources.reader import Decoded, Link, Reading

JPEG = cv2.imencode(".jpg", scene())[1].tobytes()
PART = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n--f\r\n" % (len(JPEG), JPEG)


def mjpeg(request, first=b"--f\r\n", **headers):
    request.reply(200, first, Content_Type="multipart/x-mixed-replace;boundary=f", **headers)
    for _ in range(500):
        request.wfile.write(PART)
        time.sleep(0.01)


@pytest.mark.parametrize(
    "quirk", [{"Content_Length": 999_999_999}, {"first": b""}], ids=["a length", "no first boundary"]
)
def test_odd_mjpeg_is_a_camera(quirk):
    with http_server(answering(lambda request: mjpeg(request, **quirk))) as url:
        items = items_of(reader := reader_of(url + "/stream.jpg", duration=9), 3)
    assert reader.live and items[0] == Link(True, items[0].reason)
    assert [frame.picture.size for frame in only(Decoded, items)] == [(320, 240)] * 3


@pytest.mark.parametrize("headers", [{"Content_Length": len(JPEG)}, {}], ids=["a length", "none"])
@pytest.mark.parametrize("path", ["/snap.jpg", "/cgi?snap"])
def test_one_jpeg_is_a_picture_unless_it_is_to_be_polled(path, headers, toy):
    handler = answering(lambda request: request.reply(200, JPEG, Content_Type="image/jpeg", **headers))
    with http_server(handler) as url:
        assert len(items_of(reader_of(url + path))) == 1
        [status] = rtyolo.run(url + path, model=toy, detect_fps=40, max_frames=4)
    assert (status.live, status.frames, status.reconnects) == (True, 4, 0)


@pytest.mark.parametrize("suffix", ["ts", "mkv", "mp4"])
def test_a_file_with_no_length_is_read_once(suffix, clip, tmp_path):
    ffmpeg("-i", clip, "-c", "copy", "-movflags", "faststart", path := tmp_path / f"clip.{suffix}")
    with http_server(answering(lambda request: request.reply(200, path.read_bytes()))) as url:
        items = items_of(reader := reader_of(url))
    assert (reader.live, len(items), len(only(Decoded, items))) == (False, 60, 60)


def paced(clip, shifts):
    """Each connection's timestamps start at the next of `shifts`."""

    def answer(request):
        shift = next(shifts)
        request.reply(200)
        with av.open(clip) as source, av.open(request.wfile, "w", "mpegts") as sent:
            stream = sent.add_stream_from_template(source.streams.video[0])
            for number, packet in enumerate(packet for packet in source.demux() if packet.size):
                packet.stream, packet.pts, packet.dts = stream, packet.pts + shift, packet.dts + shift
                sent.mux(packet)
                time.sleep(0.04 * (number > 35))

    return http_server(answering(answer))


def test_a_stream_that_comes_at_its_own_pace_is_a_camera(clip):
    with paced(clip, count(0, 10**6)) as url, closing((reader := reader_of(url)).items(Reading())) as read:
        items = list(islice(read, 64))
    assert (reader.live, len(only(Decoded, items)), items[61]) == (True, 61, Link(False, "the stream ended"))


def test_a_file_that_comes_as_slowly_is_not_replayed(clip):
    with paced(clip, repeat(0)) as url:
        assert len(only(Decoded, list(islice(reader_of(url).items(Reading()), 100)))) == 60


class Sleepless(threading.Event):
    """Lets time pass on a clock of its own."""

    now = 0.0

    def wait(self, seconds):
        self.now += seconds
        return False


def test_a_refused_password_is_tried_ever_more_slowly_while_others_run(monkeypatch):
    stop, tries = Sleepless(), []
    monkeypatch.setattr(camera, "perf_counter", lambda: stop.now)

    def answer(request):
        tries.append(stop.now)
        return request.reply(401) if stop.now < 200 else mjpeg(request)

    with http_server(answering(answer)) as url:
        with closing(reader_of(url).items(Reading(stop, others=lambda: True))) as items:
            assert [next(items), next(items).up] == [Link(False, "the password was refused"), True]
        assert sorted(set(tries)) == [0, 30, 90, 210]
        stop.now = 0
        with pytest.raises(SourceError, match="refused the user name or password"):
            list(reader_of(url).items(Reading(stop, others=lambda: stop.now < 10)))
        assert stop.now == 10


def test_a_camera_that_offers_only_audio_at_first_joins_the_others(toy, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.3", sound := tmp_path / "sound.ts")
    starting, events = iter([True] * 2), []

    def answer(request):
        if request.path == "/late" and next(starting, False):
            return request.reply(200, sound.read_bytes())
        return mjpeg(request)

    with (
        http_server(answering(answer)) as url,
        rtyolo.stream(f"late={url}/late", f"other={url}", model=toy, on_event=events.append) as run,
    ):
        wait_for(lambda: len([event for event in events if event.source == "late"]) == 2)
    assert [event.event for event in events if event.source == "late"] == ["disconnected", "connected"]
    assert run.status()[0].frames


def test_a_file_in_chunks_that_is_cut_off_is_not_taken_for_whole(clip, tmp_path):
    ffmpeg("-i", clip, "-c", "copy", "-movflags", "faststart", path := tmp_path / "clip.mp4")
    body = b"%x\r\n%s" % (path.stat().st_size, path.read_bytes()[:-300])
    with http_server(answering(lambda request: request.reply(200, body, Transfer_Encoding="chunked"))) as url:
        assert "is damaged" in items_of(reader_of(url))[-1].message
