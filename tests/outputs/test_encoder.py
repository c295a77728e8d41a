"""What reaches the encoder, and how."""

from types import SimpleNamespace

import av
import numpy as np
import pytest

import rtyolo
from harness.pretend import pretend_gpus
from harness.toy import RED, frames_of, write_clip
from rtyolo.outputs.video import encoder
from rtyolo.outputs.video.encoder import Settings, Shape, VideoEncoder
from rtyolo.picture import Picture, PixelFormat
from rtyolo.pipeline import render


def nv12(width=64, height=48):
    """In one buffer, as a download is."""
    rows = np.full((height * 3 // 2, width), 90, np.uint8)
    rows[height:, ::2], rows[height:, 1::2] = 60, 200
    return Picture((rows[:height], rows[height:].reshape(height // 2, width // 2, 2)), PixelFormat.NV12)


def middles(video, packets):
    """Y, U and V at the middle of each frame."""
    decoder = av.CodecContext.create("h264", "r")
    decoder.extradata = video.stream.codec_context.extradata
    frames = [frame for one in packets + video.flush() for frame in decoder.decode(av.Packet(one.data))]
    return [frame.to_ndarray(format="yuv444p")[:, 24, 32].tolist() for frame in frames + decoder.decode(None)]


def test_x264_reads_a_download_in_place_and_takes_other_sizes_too():
    picture = nv12()
    video = VideoEncoder(Shape.of(picture), Settings())
    packets = video.encode(picture, 0, False)
    assert video.stream.codec_context.pix_fmt == "nv12"
    assert [plane.buffer_ptr for plane in video._last.planes] == [one.ctypes.data for one in picture.planes]
    packets += video.encode(nv12(32, 48), 1, False)
    assert middles(video, packets) == [pytest.approx([90, 60, 200], abs=2)] * 2


def test_nvenc_is_asked_for_once_for_each_gpu(monkeypatch):
    def stream(codec, layout, shape, settings):
        if codec == "libx264":
            return real(codec, layout, shape, settings)
        asked.append(settings.gpu)
        raise ValueError("no such encoder")

    asked, real = [], encoder._stream
    monkeypatch.setattr(encoder, "_stream", stream)
    for gpu in 70, 71, 70, 70:
        assert VideoEncoder(Shape.of(nv12()), Settings(live=True, gpu=gpu)).encode(nv12(), 0, False)
    assert asked == [70, 71]


@pytest.fixture
def machine():
    pytest.importorskip("cupy")
    with pretend_gpus(1, decoder=True) as pretend:
        yield pretend


def test_painted_frames_reach_nvenc_with_no_download(machine, toy, tmp_path, monkeypatch):
    """x264 stands in for NVENC, and reads the pretend GPU's memory."""
    from harness.pretend.cuda import DeviceArray
    from rtyolo.outputs.draw.gpu import GpuPainter

    opened, real = [], encoder._stream
    monkeypatch.setattr(encoder, "_try_nvenc", lambda gpu: None)
    monkeypatch.setattr(
        encoder, "_stream", lambda *it: opened.append(it[:2]) or real("libx264", "nv12", *it[2:])
    )
    monkeypatch.setattr(
        DeviceArray, "__dlpack__", lambda self, stream: self._view.__dlpack__(), raising=False
    )
    monkeypatch.delattr(GpuPainter, "to_host")
    source = write_clip(tmp_path / "in.mp4", 3, size=(96, 64), speed=10)
    rtyolo.run(source, model=toy, device="cuda", precision="fp32", record=tmp_path / "out.mp4", draw="boxes")
    assert opened == [("h264_nvenc", "cuda")]
    for n, (_, pixels) in enumerate(frames_of(tmp_path / "out.mp4")):
        assert np.abs(pixels[32, 24 + 10 * n].astype(int) - RED).max() < 12
    assert n == 2


def test_cameras_share_one_allowance_of_gpu_memory(monkeypatch):
    monkeypatch.setattr(render._on_device, "_holders", set())
    ticket = SimpleNamespace(picture=SimpleNamespace(size=(1920, 1080), on_device=True))
    cameras = [object() for _ in range(32)]
    allowed = [render.Renderer._most_frames(camera, ticket) for camera in cameras * 2]
    assert allowed[0] == 64
    assert 0.9 * 2**30 < sum(allowed[32:]) * 1920 * 1080 * 1.5 <= 2**30
