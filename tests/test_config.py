import json
import re
from dataclasses import fields

import pytest

import rtyolo
from harness.mosquitto import Mosquitto
from harness.support import ROOT
from harness.toy import frames_of, lines_of, write_clip, write_model
from rtyolo.config import Site
from rtyolo.settings.options import GROUPS, SourceOptions

SITE = """
model = "toy.onnx"
jsonl = "out/all.jsonl"
record = "out"
segment = 60

[cameras.door]
source = "moving.mp4"
lines.gate = "50%,0,50%,100%"
zones.mat = [[0, 0], [160, 120]]

[cameras."café"]
source = "moving.mp4"
conf = 0.95
jsonl = "out/café.jsonl"
record = false

[cameras.yard]
source = "moving.mp4"
classes = ["other"]
max_frames = 5
segment = false
record = "out/yard/once.mp4"
"""


@pytest.fixture(scope="module")
def material(tmp_path_factory):
    folder = tmp_path_factory.mktemp("material")
    return write_model(folder / "toy.onnx"), write_clip(folder / "moving.mp4", 30, size=(160, 120), speed=3)


@pytest.fixture
def site(tmp_path, material, monkeypatch):
    """Writes a config beside the model and the clip, in a folder that is not the current one."""
    (folder := tmp_path / "site").mkdir()
    for path in material:
        (folder / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)

    def write(text):
        (folder / "site.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder / "site.toml"

    return write


def test_each_camera_has_its_own_options_over_the_shared_ones(site, command):
    out = (path := site(SITE)).parent / "out"
    assert command("run", "--config", path)[0] == 0
    door, yard = (
        [x for x in lines_of(out / "all.jsonl") if x["source"] == name] for name in ("door", "yard")
    )
    assert [len(line["detections"]) for line in door if "detections" in line] == [1] * 30
    assert [line["line"] for line in door if line.get("event") == "crossing"] == ["gate"]
    assert [line["counts"] for line in door if line.get("event") == "occupancy"][-1] == {"block": 1}
    assert [line["detections"] for line in yard] == [[]] * 5
    assert [line["detections"] for line in lines_of(out / "café.jsonl") if "event" not in line] == [[]] * 30
    recorded = {str(path.relative_to(out)): len(frames_of(path)) for path in out.rglob("*.mp4")}
    assert recorded == {"door_00h00m00s.mp4": 30, "yard/once.mp4": 5}


def test_flags_win_over_the_whole_file_and_add_sources(site, command, material):
    path = site('model = "toy.onnx"\nconf = 0.99\n[cameras.a]\nsource = "moving.mp4"\nconf = 0.98')
    flags = "--conf", 0.5, "--jsonl", "-", "--max-frames", 1
    status, out, _ = command("run", f"b={material[1]}", "--config", path, *flags)
    found = {line["source"]: len(line["detections"]) for line in map(json.loads, out.splitlines())}
    assert (status, found) == (0, {"a": 1, "b": 1})


def test_the_api_and_profile_take_the_same_file(site, command):
    path = site('model = "toy.onnx"\nmax_frames = 3\n[cameras]\ndoor = "moving.mp4"')
    loaded = Site(path)
    assert [(one.name, one.frames) for one in rtyolo.run(*loaded.sources, **loaded.options)] == [("door", 3)]
    assert json.loads(command("profile", "--config", path, "--json", "-")[1])["frames"] == 3
    status, _, errors = command("profile", "--config", path, "--json", path, "--overwrite")
    assert status == 1 and "one of the inputs" in errors


def test_a_password_from_the_environment_logs_in_to_the_broker(site, command, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PASSWORD", password := "p@ss/w#rd${HOME}%41")
    with (
        Mosquitto(tmp_path_factory.mktemp("broker"), ("site", password)) as broker,
        broker.subscriber() as heard,
    ):
        url = f"mqtt://site:${{PASSWORD}}@127.0.0.1:{broker.guarded_port}/shop"
        path = site(f'model = "toy.onnx"\nmqtt = "{url}"\n[cameras]\ndoor = "moving.mp4"')
        status, _, errors = command("run", "--config", path)
        assert status == 0 and "w#rd" not in errors
        assert heard.records("shop/door/detections", at_least=1)[0]["frame"] == 0


def test_a_file_from_windows_reads_the_same(site):
    def read(data):
        loaded = Site(site(data))
        return loaded.options, [vars(source) for source in loaded.sources]

    assert read(SITE.strip().replace("\n", " \r\n").encode("utf-8-sig")) == read(SITE)


def test_the_documented_example_loads_and_every_key_is_documented(site, monkeypatch):
    page = (ROOT / "docs" / "config.md").read_text()
    example = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    for name in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(name, "secret")
    assert [source.name for source in Site(site(example)).sources] == ["door", "yard", "till"]
    own, shared = (
        set(re.findall(r"`(\w+)`", re.search(rf"(?m)^\| {where} \|.*", page)[0]))
        for where in ("at the top or under a camera", "at the top only")
    )
    assert own == set(SourceOptions.keys())
    assert shared == {spec.name for group in GROUPS for spec in fields(group)} - own


def test_a_shared_keep_prunes_the_clips_of_a_camera_that_records_nothing_else(site):
    path = site(f"record = 'all'\nsegment = 60\nkeep = '1GB'\n{DOOR}record = false\nclips = 'clips'\n{YARD}")
    door = Site(path).sources[0].options
    assert "keep" not in door and str(door["clips"]) == str(path.parent / "clips")


DOOR = '[cameras.door]\nsource = "moving.mp4"\n'
YARD = DOOR.replace("door", "yard")
MISTAKES = [
    (f"recrod = 'x'\n{DOOR}", "site.toml: recrod: no such option. Did you mean record?"),
    (f"{DOOR}max-frames = 1", "cameras.door.max-frames: no such option. Did you mean max_frames?"),
    (f"{DOOR}IOU = 0.5", "cameras.door.IOU: no such option. Did you mean iou?"),
    ("[camera.door]\nsource = 0", "camera: no such option. Did you mean cameras?"),
    (
        "[cameras.door]\nurl = 'rtsp://u:hunter2@cam'",
        "cameras.door.url: no such option. Did you mean source?",
    ),
    ("[defaults]\nconf = 0.3", "defaults: no such option. Shared options go at the top"),
    ("[[cameras]]\nsource = 0", "cameras: give each camera a heading"),
    ("[cameras.door]\nconf = 0.3", "cameras.door.source: is missing"),
    ("[cameras.door]\nsource = ['a']", "cameras.door.source: a source is"),
    ("[cameras.door]\nsource = 'rtsp:/u:hunter2@cam'", "cameras.door.source: there is no file"),
    ("[cameras.door]\nsource = 'rtsp://u:hunter2@'", "cameras.door.source: rtsp://*** is not a URL"),
    ("[cameras.door]\nsource = 'rtsp://u:${NOT_SET}@cam'", "door.source: the environment variable NOT_SET"),
    ("[cameras.door]\nsource = rtsp://u:hunter2@cam", "is not TOML: Invalid value (at line 3"),
    (f"{DOOR}device = 'cpu'", "cameras.door.device: is one for the whole site"),
    (f"{DOOR}{YARD}conf = 40", "cameras.yard.conf: 40 is not a number from 0 to 1"),
    (f"{DOOR}{YARD}lines.a = [1, 2]", "cameras.yard.lines: 'a' has 2 numbers"),
    (f"{DOOR}classes = 'block'\n{YARD}classes = ['blok']", "cameras.yard.classes: toy.onnx has no class"),
    (f"{DOOR}record = 'a'\n{YARD}record = 'b.avi'", "cameras.yard.record: video is recorded as MP4"),
    (f"record = 'a.mp4'\n{DOOR}{YARD}", "site.toml: record: with several sources it takes a folder"),
    (f"segment = 60\n{DOOR}", "site.toml: segment: it divides a recording"),
    (f"record = 'a'\nkeep = '1GB'\n{DOOR}", "site.toml: keep: it deletes old segments"),
    (f"size = '161x160'\n{DOOR}", "site.toml: size: toy.onnx needs sides"),
    (f"names = 'none.txt'\n{DOOR}", "site.toml: names: there is no file"),
    (f"mqtt = 'http://u:hunter2@127.0.0.1'\n{DOOR}", "site.toml: mqtt: http://127.0.0.1 does not start"),
    (f'{DOOR}record = "D:\\recordings\\new"', "cameras.door.record: holds a control character. Put a path"),
    (f'{DOOR}record = "D:\\video"', "'single quotes'"),
    (f"{DOOR}{DOOR}", "is not TOML: Cannot declare"),
    ("a = " + "[" * 5000, "site.toml is "),
    ("", "give a source"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_one_line_that_names_its_key_and_nothing_starts(site, command, text, message):
    path = site(f'model = "toy.onnx"\n{text}')
    status, _, errors = command("run", "--config", path, "--jsonl", "out.jsonl")
    assert status and message in errors and errors.count("\n") == 1 and "hunter2" not in errors
    assert not (path.parent.parent / "out.jsonl").exists()


def test_other_mistakes_are_named_as_they_were_made(site, command):
    def error(data, *flags):
        return command("run", "--config", site(data), *flags)[2]

    assert error(f"conf = 0.3\n{DOOR}", "--conf", 7).startswith("error: --conf: '7' is not")
    assert "site.toml: model: there is no file or named model yolov33." in error(f"model = 'yolov33'\n{DOOR}")
    assert "Save it as UTF-8" in error(DOOR.encode("utf-16"))
    assert "can't read none.toml" in command("run", "--config", "none.toml")[2]


def test_false_turns_drawing_off(clip, tmp_path):
    (tmp_path / "site.toml").write_text(f"[cameras.door]\nsource = '{clip}'\ndraw = false\n")
    assert Site(tmp_path / "site.toml").sources[0].options["draw"] == ("none",)
