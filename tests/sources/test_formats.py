"""The same scene gives the same box and the same colours, however it is stored."""

import gc
import shutil
import struct

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

import rtyolo
from harness.reading import items_of, reader_of
from harness.toy import GREEN, RED, block, ffmpeg, frames_of, overlap, scene, write_clip
from rtyolo.sources.pictures import read_picture, upright_size


def first_result(source, toy, **options):
    with rtyolo.stream(source, model=toy, size=320, **options) as results:
        return next(iter(list(results)))


def assert_true_scene(pixels, width=320, height=240):
    for colour, x in ((RED, width // 4), (GREEN, width * 3 // 4)):
        assert np.abs(pixels[height // 2, x].astype(int) - colour).max() <= 5


def check(source, toy, folder, width=320, height=240):
    result = first_result(source, toy, record=folder / "out.mp4")
    assert result.size == (width, height)
    assert overlap(result.detections.boxes[0], block(width, height)) > 0.95
    assert_true_scene(result.image, width, height)
    # FFmpeg's own program reads the recording, so wrong tags can't cancel out.
    ffmpeg("-i", folder / "out.mp4", "-frames:v", 1, folder / "out.png")
    assert_true_scene(cv2.imread(str(folder / "out.png")), width, height)


def encode(folder, name, pixels, *options):
    cv2.imwrite(str(folder / "scene.png"), pixels)
    ffmpeg("-loop", 1, "-i", folder / "scene.png", "-frames:v", 3, *options, folder / name)
    return folder / name


def coloured(matrix, levels, pixel_format):
    tag = {"bt601": "smpte170m", "bt709": "bt709", "bt2020": "bt2020nc"}[matrix]
    convert = f"scale=out_color_matrix={matrix}:out_range={levels}:flags=accurate_rnd,format={pixel_format}"
    return "-vf", convert, "-colorspace", tag, "-color_range", levels, "-crf", 5, "-preset", "ultrafast"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("601.mp4", coloured("bt601", "tv", "yuv420p")),
        ("709.mp4", coloured("bt709", "tv", "yuv420p")),
        ("601 full.mp4", coloured("bt601", "pc", "yuv420p")),
        ("709 full.mp4", coloured("bt709", "pc", "yuv420p")),
        ("10 bit.mp4", coloured("bt709", "tv", "yuv420p10le")),
        ("10 bit full.mp4", coloured("bt709", "pc", "yuv420p10le")),
        ("2020.mp4", coloured("bt2020", "tv", "yuv420p10le")),
        ("422.mkv", coloured("bt709", "tv", "yuv422p")),
        ("444 full.mkv", coloured("bt709", "pc", "yuv444p")),
        ("mjpeg.avi", ("-c:v", "mjpeg", "-pix_fmt", "yuvj422p", "-q:v", 2)),
        ("nv12.nut", ("-c:v", "rawvideo", "-pix_fmt", "nv12")),
        ("rgb.mov", ("-c:v", "png")),
        ("bottom up.avi", ("-vf", "vflip", "-c:v", "rawvideo", "-pix_fmt", "bgr24", "-flipped_raw_rgb", 1)),
        ("raw.h264", ("-pix_fmt", "yuv420p", "-crf", 5)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pixel_formats_and_colour_standards(name, options, toy, tmp_path):
    check(encode(tmp_path, name, scene(), *options), toy, tmp_path)


def test_odd_sides(toy, tmp_path):
    check(
        encode(tmp_path, "odd.mkv", scene(641, 481), "-c:v", "ffv1", "-pix_fmt", "yuv420p"),
        toy,
        tmp_path,
        641,
        481,
    )


def marked_scene():
    """No turn or flip leaves it the same."""
    pixels = scene()
    pixels[:32, -32:] = 255
    return pixels


@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (180, False), (270, False), *((90 * n, True) for n in range(4))]
)
def test_a_phones_rotation_tag(degrees, mirrored, toy, tmp_path):
    pixels = np.rot90(marked_scene()[:, :: -1 if mirrored else 1], -degrees // 90)
    stored = encode(tmp_path, "stored.mp4", pixels, "-pix_fmt", "yuv420p", "-crf", 5)
    with av.open(stored) as source, av.open(tmp_path / "phone.mp4", "w") as phone:
        stream = phone.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees, hflip=mirrored)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                phone.mux(packet)
    ffmpeg("-i", tmp_path / "phone.mp4", "-frames:v", 1, tmp_path / "seen.png")
    assert_true_scene(cv2.imread(str(tmp_path / "seen.png")))
    check(tmp_path / "phone.mp4", toy, tmp_path)
    for name in ("seen.png", "out.png"):
        assert cv2.imread(str(tmp_path / name))[20, -16].min() > 240


def test_anamorphic_video_keeps_its_shape(toy, tmp_path):
    source = encode(
        tmp_path, "wide.mp4", scene(240, 240), "-vf", "setsar=4/3", "-pix_fmt", "yuv420p", "-crf", 5
    )
    check(source, toy, tmp_path, 240, 240)
    with av.open(tmp_path / "out.mp4") as recording:
        assert float(recording.streams.video[0].display_aspect_ratio) == pytest.approx(4 / 3)


@pytest.mark.parametrize(
    "options", [("-c:v", "ffv1"), ("-crf", 1, "-color_range", "pc")], ids=["ffv1", "h264"]
)
def test_grey_video_keeps_its_levels(options, toy, tmp_path):
    grey = np.tile(np.repeat(np.uint8([5, 90, 180, 250]), 80), (240, 1))
    result = first_result(encode(tmp_path, "grey.mkv", grey, "-pix_fmt", "gray", *options), toy)
    assert np.abs(result.image[120, 40::80].astype(int) - grey[120, 40::80, None]).max() <= 2


def test_8k(toy, tmp_path):
    source = write_clip(tmp_path / "8k.mp4", frames=1, size=(7680, 4320))
    result = first_result(source, toy, record=tmp_path / "out.mp4")
    assert overlap(result.detections.boxes[0], block(7680, 4320)) > 0.95
    with av.open(tmp_path / "out.mp4") as recording:
        assert next(recording.decode(video=0)).width == 7680


def save_rotated_jpeg(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(scene())[..., ::-1]).save(path, exif=exif, quality=95)


def save_jpeg_with_a_mistyped_tag(path):
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
    Image.fromarray(np.rot90(scene())[..., ::-1]).save(
        path, exif=b"Exif\0\0II*\0\x08\0\0\0" + tags, quality=95
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif"])
def test_every_exif_orientation(suffix, tmp_path):
    path, exif = tmp_path / f"photo.{suffix}", Image.Exif()
    for exif[0x0112] in range(1, 9):
        Image.fromarray(marked_scene()[::8, ::8]).save(path, exif=exif.tobytes())
        with Image.open(path) as stored:
            shown = ImageOps.exif_transpose(stored)
        assert np.array_equal(read_picture(path).planes[0][..., ::-1], shown)
        assert upright_size(path) == shown.size


PICTURES = {
    "exif.jpg": save_rotated_jpeg,
    "odd exif.jpg": save_jpeg_with_a_mistyped_tag,
    "16 bit.png": lambda path: cv2.imwrite(str(path), scene().astype(np.uint16) * 257),
    "alpha.png": lambda path: cv2.imwrite(str(path), cv2.cvtColor(scene(), cv2.COLOR_BGR2BGRA)),
    "palette.png": lambda path: Image.fromarray(scene()[..., ::-1]).quantize(4).save(path),
    "cmyk.JPG": lambda path: Image.fromarray(scene()[..., ::-1]).convert("CMYK").save(path, quality=95),
}


@pytest.mark.parametrize("name", PICTURES)
def test_pictures(name, toy, tmp_path):
    PICTURES[name](tmp_path / name)
    result = first_result(tmp_path / name, toy, record=tmp_path / "out")
    assert (result.source, result.size) == (str(tmp_path / name), (320, 240))
    assert overlap(result.detections.boxes[0], block()) > 0.95
    copy = cv2.imread(str(tmp_path / "out" / name))
    assert_true_scene(copy)
    assert np.abs(copy[120, 40].astype(int) - RED).max() > 50  # The box's edge.


@pytest.mark.parametrize(
    "name", ["two words", "café 门", "12:30:00", "take=2", "rtsp:x", "%03d", "caf\udce9"]
)
def test_awkward_file_names(name, toy, clip, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    shutil.copy(clip, f"{name}.mp4")
    status, out, _ = command(
        "run", f"{name}.mp4", "-m", toy, "--max-frames", 2, "--record", "out", "--jsonl", "-"
    )
    assert (status, len(out.splitlines())) == (0, 2)
    assert len(frames_of(tmp_path / "out" / f"{name}.mp4")) == 2


def test_tags_that_are_not_utf8(toy, clip, tmp_path):
    tag = "title=caf\udce9"
    ffmpeg("-i", clip, "-c", "copy", "-metadata", tag, "-metadata:s:v", tag, tmp_path / "old.mkv")
    assert first_result(tmp_path / "old.mkv", toy, max_frames=1).size == (320, 240)


def test_a_png_video_with_a_colour_profile_does_not_crash(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(scene()[..., ::-1]).save(tmp_path / "photo.png", icc_profile=profile)
    ffmpeg("-i", tmp_path / "photo.png", "-c", "copy", tmp_path / "one.mov")
    for _ in range(3):
        assert_true_scene(items_of(reader_of(tmp_path / "one.mov"), threads=2)[0].picture.to_bgr())
        gc.collect(1)


def test_the_first_of_two_video_tracks_is_read_and_the_choice_is_named(clip, tmp_path, caplog):
    rear, both = write_clip(tmp_path / "rear.mp4", 90, size=(640, 360)), tmp_path / "both.mp4"
    ffmpeg("-i", clip, "-i", rear, "-map", 0, "-map", 1, "-c", "copy", both)
    assert items_of(reader_of(both), 1)[0].picture.size == (320, 240)
    assert items_of(reader_of(both, video_track=2), 1)[0].picture.size == (640, 360)
    assert caplog.text.count("has 2 video tracks. Reading track 1; --video-track") == 1
    with pytest.raises(rtyolo.SourceError, match="no video track 3, only 2"):
        items_of(reader_of(both, video_track=3))


def test_deep_grey_video_is_scaled_by_its_content(tmp_path):
    grey = np.tile(np.repeat(np.uint16([0, 90, 180, 255]), 8), (24, 1))
    source = encode(tmp_path, "thermal.mkv", 7000 + 4 * grey, "-c:v", "ffv1")
    assert np.array_equal(items_of(reader_of(source), 1)[0].picture.to_bgr()[..., 0], grey)
