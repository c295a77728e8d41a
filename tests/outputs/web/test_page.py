import cv2
import numpy as np
import pytest

import rtyolo
from harness.support import wait_for
from harness.toy import RED, write_model
from tests.browser import chromium

MARKUP = "<img src=x onerror=window.ran=1>"


@pytest.fixture(scope="module")
def page():
    with chromium() as page:
        yield page


def text(page):
    return page.evaluate("document.body.innerText")


def loaded(page):
    return page.evaluate("performance.getEntriesByType('resource').map((e) => [e.name, e.responseStatus])")


def shows_the_block(page):
    pixels = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
    return cv2.inRange(pixels, np.subtract(RED, 20), np.add(RED, 20)).mean() > 255 * 0.01


def test_the_page_is_live_shows_names_as_text_and_fits_a_phone(
    page, watch, long_clip, crossing_clip, tmp_path
):
    model = write_model(tmp_path / "toy.onnx", names=(f"class{MARKUP}", "other"))
    camera = rtyolo.Source(long_clip, f"camera{MARKUP}")
    run = watch(camera, crossing_clip, model=model, lines={f"line{MARKUP}": "160,240,160,0"})
    page.resize(1200, 700)
    page.open(run.web_url)
    wait_for(lambda: "1 of 2 running" in text(page) and "finished" in text(page))
    for words in f"camera{MARKUP}", f"line{MARKUP}", f"in 1 (1 class{MARKUP})", "FPS", "Delay", "engine":
        assert words in text(page)
    assert page.evaluate("[window.ran, document.querySelectorAll('main img').length]") == [None, 0]

    wait_for(lambda: sum("snapshot/camera" in url and status == 200 for url, status in loaded(page)) > 2)
    assert all(url.startswith(run.web_url) for url, _ in loaded(page))
    assert shows_the_block(page)

    page.resize(360, 700)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert shows_the_block(page)
    assert [error for error in page.errors() if "status of 503" not in str(error)] == []

    run.close()
    wait_for(lambda: "No answer" in text(page))
    assert not shows_the_block(page)


def test_the_form_takes_the_token_and_keeps_it_out_of_the_address(page, watch, long_clip):
    run = watch(long_clip, web_token="a+b &é")
    page.open(run.web_url)
    assert "Enter the token" in text(page)
    page.evaluate("token.value = 'a+b &é'")
    page.submit()
    assert page.evaluate("location.href") == run.web_url
    wait_for(lambda: any("snapshot" in url and status == 200 for url, status in loaded(page)))
