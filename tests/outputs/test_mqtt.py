import signal
import subprocess
import threading
from contextlib import closing
from urllib.parse import quote

import cv2
import pytest

import rtyolo
from harness.mosquitto import Mosquitto, certificate
from harness.support import RTYOLO, free_port, wait_for
from harness.toy import lines_of, scene, write_clip
from rtyolo.outputs.mqtt import sender as courier
from rtyolo.outputs.mqtt.sink import MqttSink
from rtyolo.settings.watching import RunOptions

PASSWORD = "s3cret/p@ss#word"


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path, login=("site", PASSWORD)) as broker:
        yield broker


@pytest.fixture
def send(command, toy, clip):
    """Three frames, through the command line."""
    return lambda *more: command("run", clip, "-m", toy, "--max-frames", 3, "--mqtt", *more)


def record(frame, **more):
    return {"source": "cam", "frame": frame, "padding": "x" * 60, **more}


def frames(records):
    return [one["frame"] for one in records]


def mqtt_threads():
    return {thread for thread in threading.enumerate() if "mqtt" in thread.name}


def test_the_broker_gets_what_the_json_lines_hold(broker, command, toy, tmp_path):
    moving, out = write_clip(tmp_path / "door.mp4", speed=5), tmp_path / "out.jsonl"
    with broker.subscriber() as heard:
        outputs = "--jsonl", out, "--mqtt", f"{broker.url}/site/hall"
        status, _, errors = command("run", moving, "-m", toy, "--line", "gate=160,240,160,0", *outputs)
        lines = lines_of(out)
        assert status == 0 and "dropped" not in errors
        assert heard.records("site/hall/door/detections", 30) == [one for one in lines if "event" not in one]
        (crossing,) = heard.records("site/hall/door/events", 1)
        assert crossing in lines and crossing["direction"] == "in"
        heard.wait_until("site/hall/status", "offline")
        assert heard.words("site/hall/status")[0] == "online"


def test_events_only_leaves_out_detections(broker, send):
    with broker.subscriber() as heard:
        send(broker.url, "--mqtt-events-only", "--zone", "all=0,0,100%,100%")
        assert heard.records("rtyolo/clip/events", 1)[0]["counts"] == {"block": 1}
        heard.wait_until("rtyolo/status", "offline")
        assert not heard.words("rtyolo/clip/detections")


def test_a_name_is_one_level_of_a_topic_and_pictures_share_one(broker, toy, clip, tmp_path):
    cv2.imwrite(str(picture := tmp_path / "a.png"), scene())
    with broker.subscriber() as heard:
        rtyolo.run(rtyolo.Source(clip, name="Tür #1/+"), picture, model=toy, max_frames=1, mqtt=broker.url)
        assert heard.records("rtyolo/Tür %231%2F%2B/detections", 1)[0]["source"] == "Tür #1/+"
        assert heard.records("rtyolo/pictures/detections", 1)[0]["source"] == str(picture)


@pytest.mark.parametrize("typed", [PASSWORD, quote(PASSWORD, ""), "${BROKER_PASSWORD}"])
def test_a_password_works_however_it_is_written(broker, send, monkeypatch, typed):
    monkeypatch.setenv("BROKER_PASSWORD", PASSWORD)
    with broker.subscriber() as heard:
        assert send(f"mqtt://site:{typed}@127.0.0.1:{broker.guarded_port}")[0] == 0
        assert frames(heard.records("rtyolo/clip/detections", 3)) == [0, 1, 2]


def test_a_wrong_password_stops_the_run_before_it_starts_and_is_not_shown(broker, send, tmp_path):
    place, before = f"127.0.0.1:{broker.guarded_port}", mqtt_threads()
    status, _, errors = send(f"mqtt://site:wr0ng@{place}", "--record", tmp_path / "out.mp4")
    assert (status, errors) == (
        1,
        f"error: can't use mqtt://{place}: the user name or password was refused.\n",
    )
    assert not (tmp_path / "out.mp4").exists()
    wait_for(lambda: mqtt_threads() <= before)


def test_tls_checks_the_broker_and_can_prove_the_client(send, tmp_path):
    ca = certificate(tmp_path, "ca")
    server, client = certificate(tmp_path, "server", ca), certificate(tmp_path, "client", ca)
    settings = f"cafile {ca}", f"certfile {server}", f"keyfile {server.with_suffix('.key')}"
    with Mosquitto(tmp_path, settings=[*settings, "require_certificate true"]) as broker:
        url = f"mqtts://127.0.0.1:{broker.guarded_port}"
        proof = "--mqtt-cert", client, "--mqtt-key", client.with_suffix(".key")
        for untrusted in [url], [url.replace("127.0.0.1", "localhost"), "--mqtt-ca", ca]:
            status, _, errors = send(*untrusted, *proof)
            assert status == 1 and "certificate is not trusted" in errors
        assert "may want a client certificate" in send(url, "--mqtt-ca", ca)[2]
        assert "may want mqtts://" in send(url.replace("mqtts", "mqtt"))[2]
        with broker.subscriber() as heard:
            assert send(url, "--mqtt-ca", ca, *proof)[0] == 0
            assert frames(heard.records("rtyolo/clip/detections", 3)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["127.0.0.1"], "such as mqtt://"),
        (["http://me:s3cret@127.0.0.1"], "does not start with mqtt://"),
        (["mqtt://two..dots"], "not a host name"),
        (["mqtt://127.0.0.1/site/+"], "topic prefix"),
        (["mqtt://127.0.0.1", "--mqtt-ca", __file__], "needs a URL that starts with mqtts://"),
        (["mqtts://127.0.0.1", "--mqtt-ca", "absent.crt"], "can't read absent.crt"),
        (["mqtts://127.0.0.1", "--mqtt-cert", __file__], "can't read"),
        (["mqtts://127.0.0.1", "--mqtt-key", __file__], "needs its certificate"),
    ],
)
def test_a_wrong_option_gets_one_line(send, arguments, problem):
    status, _, errors = send(*arguments)
    assert status == 2 and problem in errors and errors.count("\n") == 1 and "s3cret" not in errors


def test_without_a_broker_the_video_goes_on_and_the_loss_is_counted(toy, clip, tmp_path, caplog):
    cv2.imwrite(str(picture := tmp_path / "a.png"), scene())
    video, still = rtyolo.run(clip, picture, model=toy, mqtt=f"mqtt://127.0.0.1:{free_port()}")
    assert (video.detected, video.dropped, still.dropped) == (60, {"mqtt": 60}, {"mqtt": 1})
    assert sum("Connection refused" in message for message in caplog.messages) == 1


def test_an_outage_keeps_the_events_and_the_newest_detections(broker, monkeypatch):
    monkeypatch.setattr(courier, "HELD_BYTES", 2000)
    with broker.subscriber():
        pass
    broker.stop()
    lost = []
    with closing(MqttSink(RunOptions(mqtt=broker.url), ["cam"], lost.append)) as sink:
        sink.write(record(0, event="crossing"))
        for frame in range(200):
            sink.write(record(frame))
        assert 175 < len(lost) < 200
        broker.start()
        with broker.subscriber() as heard:
            kept = heard.records("rtyolo/cam/detections", 200 - len(lost))
            assert frames(kept) == list(range(len(lost), 200))
            assert frames(heard.records("rtyolo/cam/events")) == [0]
            heard.wait_until("rtyolo/status", "online")


def test_a_file_waits_for_a_slow_broker_and_loses_nothing(broker, monkeypatch):
    monkeypatch.setattr(courier, "HELD_BYTES", 2000)
    monkeypatch.setattr(courier, "PATIENCE_SECONDS", 30)
    lost = []
    with broker.subscriber() as heard:
        with closing(MqttSink(RunOptions(mqtt=broker.url), ["cam"], lost.append)) as sink:
            for frame in range(300):
                if frame in (0, 299):
                    broker.process.send_signal(signal.SIGSTOP)
                    threading.Timer(0.5, broker.process.send_signal, [signal.SIGCONT]).start()
                sink.write(record(frame))
        assert lost == [] and frames(heard.records("rtyolo/cam/detections", 300)) == list(range(300))


@pytest.mark.parametrize(("live", "patience"), [({"utc": ""}, 1000), ({}, 0.2)], ids=["camera", "file"])
def test_a_frozen_broker_holds_nothing_up(broker, monkeypatch, live, patience):
    lost, stopping = [], threading.Event()
    sink = MqttSink(RunOptions(mqtt=broker.url), ["cam"], lost.append, stopping)
    monkeypatch.setattr(courier, "HELD_BYTES", 2000)
    monkeypatch.setattr(courier, "PATIENCE_SECONDS", patience)
    broker.process.send_signal(signal.SIGSTOP)

    def work():
        for frame in range(1000):
            sink.write(record(frame, **live))
        stopping.set()
        sink.close()

    threading.Thread(target=work, daemon=True).start()
    wait_for(lambda: len(lost) == 1000)


def test_availability_follows_the_camera_and_the_will_covers_a_kill(broker, mediamtx, toy, clip):
    camera, door = mediamtx.camera(clip), "rtyolo/door/availability"
    sources = f"door={mediamtx.url()}", f"yard={mediamtx.url('absent')}"
    arguments = ["run", *sources, "-m", toy, "--detect-fps", "2", "--mqtt", broker.url]
    with broker.subscriber() as heard, subprocess.Popen([*RTYOLO, *arguments]) as process:
        try:
            heard.wait_until(door, "online")
            heard.wait_until("rtyolo/yard/availability", "offline")
            camera.kill()
            heard.wait_until(door, "offline")
            mediamtx.camera(clip)
            events = [one["event"] for one in heard.records("rtyolo/door/events", 3)]
            assert events[:3] == ["connected", "disconnected", "connected"]
            with broker.subscriber("late") as late:
                late.wait_until(door, "online")
                late.wait_until("rtyolo/status", "online")
        finally:
            process.kill()
        with broker.subscriber("later") as later:
            later.wait_until(door, "offline")
            later.wait_until("rtyolo/status", "offline")


def test_one_run_ending_does_not_mark_another_as_offline(broker):
    options = RunOptions(mqtt=broker.url)
    with broker.subscriber() as heard, closing(MqttSink(options, [])):
        with closing(MqttSink(options, [])):
            wait_for(lambda: len(heard.words("rtyolo/status")) == 2)
        wait_for(lambda: heard.words("rtyolo/status")[2:] == ["offline", "online"])
