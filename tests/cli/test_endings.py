"""Signals, closed pipes and files that are in the way."""

import json
import os
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from harness.support import RTYOLO, cli, wait_for
from harness.toy import frames_of, lines_of, write_clip


@contextmanager
def started(*arguments):
    command = [*RTYOLO, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def outputs(toy, tmp_path):
    return "-m", toy, "--record", tmp_path / "out", "--jsonl", tmp_path / "out.jsonl", "--timeout", 60


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_file_while_the_camera_hangs(number, mediamtx, clip, outputs, tmp_path):
    mediamtx.camera(clip)
    with started("run", f"cam={mediamtx.url()}", *outputs) as process:
        wait_for(lambda: len(lines_of(tmp_path / "out.jsonl")) > 20)
        mediamtx.process.send_signal(signal.SIGSTOP)
        process.send_signal(number)
        _, stderr = process.communicate(timeout=2)
    assert process.returncode == 0
    assert f"cam: {len(frames_of(tmp_path / 'out' / 'cam.mp4'))} frames" in stderr


def test_closing_the_terminal_is_a_clean_stop(mediamtx, clip, outputs, tmp_path):
    mediamtx.camera(clip)
    screen, terminal = os.openpty()
    command = [*RTYOLO, "run", f"cam={mediamtx.url()}", *map(str, outputs)]
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        try:
            os.close(terminal)
            with open(screen, "rb", buffering=0) as shown:
                wait_for(lambda: b"delay" in shown.read(4096))
            process.send_signal(signal.SIGHUP)
            assert process.wait(10) == 0
        finally:
            process.kill()
    assert frames_of(tmp_path / "out" / "cam.mp4")


def test_ctrl_c_during_a_handshake_that_hangs(outputs):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        started("run", f"cam=rtsp://127.0.0.1:{silent.getsockname()[1]}/", *outputs) as process,
    ):
        silent.settimeout(30)
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            _, stderr = process.communicate(timeout=2)
    assert (process.returncode, stderr) == (1, "error: cam never gave a frame.\n")


def test_after_sigkill_the_recording_plays_and_the_lines_are_whole(mediamtx, clip, outputs, tmp_path):
    mediamtx.camera(clip)
    with started("run", f"cam={mediamtx.url()}", *outputs):
        wait_for(lambda: any(line["time"] > 3 for line in lines_of(tmp_path / "out.jsonl")))
    last = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()][-1]
    assert frames_of(tmp_path / "out" / "cam.mp4")[-1][0] > last["time"] - 2


def test_a_closed_pipe_ends_quietly_and_finishes_the_recording(toy, tmp_path):
    source = write_clip(tmp_path / "long.mp4", 1500, size=(64, 48))
    with started("run", source, "-m", toy, "--jsonl", "-", "--record", tmp_path / "out.mp4") as process:
        assert json.loads(process.stdout.readline())["frame"] == 0
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (0, "")
    assert 0 < len(frames_of(tmp_path / "out.mp4")) < 1500


@pytest.mark.parametrize(
    ("output", "first"),
    [("--record", "Choose"), ("--jsonl", "Add to it with --append or --resume, choose")],
)
def test_an_existing_file_needs_overwrite(output, first, clip, toy, tmp_path, command):
    (path := tmp_path / "out.mp4").write_text("precious")
    status, _, stderr = command("run", clip, "-m", toy, output, path)
    assert (status, stderr) == (
        1,
        f"error: {path} exists. {first} another name, or erase it with --overwrite.\n",
    )
    assert command("run", clip, "-m", tmp_path / "absent.onnx", output, path, "--overwrite")[0] == 1
    assert path.read_text() == "precious"
    assert command("run", clip, "-m", toy, output, path, "--overwrite", "--max-frames", 1)[0] == 0
    assert b"precious" not in path.read_bytes()


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_source_is_never_overwritten(link, clip, toy, tmp_path, command):
    getattr(tmp_path / "clip.mp4", link)(clip)
    for target in tmp_path, tmp_path / "clip.mp4":
        status, _, stderr = command("run", clip, "-m", toy, "--record", target, "--overwrite")
        assert status == 1
        assert "is one of the inputs" in stderr
    assert len(frames_of(clip)) == 60


def test_an_unwritable_path_is_refused_before_any_work(clip, toy, command):
    status, out, stderr = command("run", clip, "-m", toy, "--jsonl", "-", "--record", clip / "out.mp4")
    assert (status, out, stderr) == (1, "", f"error: can't write in {clip}: Not a directory.\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--conf", "2"], "--conf"),
        (["--conf", "nan"], "--conf"),
        (["--size", "wide"], "--size"),
        (["--size", "100000"], "--size"),
        (["--classes", "blok"], "Did you mean block?"),
        (["--keep", "1GB"], "needs a segment length"),
        (["--record", "out.avi"], "should end in .mp4"),
        (["--publish", "http://me:s3cret@127.0.0.1/"], "not an rtsp:// URL"),
        (["--recrod", "rtsp://me:s3cret@127.0.0.1/"], "--record"),
        (["ftp://me:s3cret@127.0.0.1/"], "can't read ftp://"),
    ],
)
def test_a_wrong_call_is_one_line_and_status_2(arguments, cause, clip, toy, command):
    status, out, stderr = command("run", clip, "-m", toy, *arguments)
    [line] = stderr.splitlines()
    assert (status, out) == (2, "")
    assert cause in line
    assert "s3cret" not in line


@pytest.mark.parametrize("flag", ["--web", "--duration", "--classes", "--line", "--config", "--jsonl"])
def test_a_flag_that_swallows_a_url_does_not_repeat_its_password(
    flag, clip, toy, tmp_path, command, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, _, stderr = command("run", clip, "-m", toy, flag, "rtsp://admin:SECRET@127.0.0.1/live?key=SECRET")
    assert status == 2
    assert "SECRET" not in stderr
    assert not list(tmp_path.iterdir())


def test_closed_standard_streams_cost_no_recording(clip, toy, tmp_path):
    out = tmp_path / "out.mp4"
    done = cli(
        "run", clip, "-m", toy, "--record", out, "--jsonl", "-", preexec_fn=lambda: os.closerange(0, 3)
    )
    assert done.returncode == 0
    assert len(frames_of(out)) == 60
