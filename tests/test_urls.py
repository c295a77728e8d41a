from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtyolo.errors import UsageError
from rtyolo.settings.urls import Url, redact


@pytest.mark.parametrize(
    ("typed", "password"),
    [
        ("hunter2", "hunter2"),
        ("p@ss", "p@ss"),
        ("p%21ss", "p!ss"),
        ("p@ss/w#rd?", "p@ss/w#rd?"),
        ("a:b c", "a:b c"),
        ("100%", "100%"),
        *((plain, plain) for plain in ("123#", "12?x", "12/34", "P@ss.w0rd#1", "P@ss.w0rd/1", "a@b:1?c")),
    ],
)
def test_a_password_is_read_as_people_type_it(typed, password):
    url = Url.parse(f"rtsp://admin:{typed}@10.0.0.9:554/live?to=me@example.org")
    assert (url.username, url.password, url.host, url.port) == ("admin", password, "10.0.0.9", 554)
    assert url.path == "/live?to=me@example.org"
    standard = urlsplit(url.secret)
    assert (unquote(standard.password), standard.hostname) == (password, "10.0.0.9")


def test_an_at_sign_in_the_query_never_redirects_the_password():
    assert Url.parse("rtsp://admin:pw@cam/live?to=me@example.org").host == "cam"
    assert Url.parse("http://cam.local/live?to=me@example.org").username is None
    assert Url.parse("http://cam/users/me@example.org/live").host == "cam"
    assert Url.parse("http://proxy:8080/rtsp://admin:pw@10.0.0.9/live").host == "proxy"
    assert Url.parse("http://proxy:8080/live?src=rtsp://admin:p#w@10.0.0.9/live").host == "proxy"


def test_only_the_scheme_host_and_port_are_shown():
    url = Url.parse("rtsp://admin:SECRET@[::1]:554/user=admin_password=SECRET?token=SECRET")
    assert str(url) == "rtsp://[::1]:554"
    assert "SECRET" not in repr(url)


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
def test_any_password_from_the_environment_arrives_unchanged(password):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAM_PASSWORD", password)
        url = Url.parse("rtsp://admin:${CAM_PASSWORD}@cam/live")
    assert (url.password, url.host) == (password, "cam")
    assert url.secret == f"rtsp://admin:{quote(password, '')}@cam/live"


def test_an_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("CAM_PASSWORD", raising=False)
    with pytest.raises(UsageError, match="CAM_PASSWORD is not set"):
        Url.parse("rtsp://admin:${CAM_PASSWORD}@cam/live")


@pytest.mark.parametrize(
    "text", ["rtsp://admin:SECRET@", "rtsp://admin:SECRET", "rtsp://a:SECRET@cam:99999/x"]
)
def test_a_malformed_url_is_refused_without_repeating_it(text):
    with pytest.raises(UsageError, match="is not a URL") as caught:
        Url.parse(text)
    assert "SECRET" not in str(caught.value)


def test_an_ordinary_path_is_not_redacted():
    assert redact("videos/door 1.mp4") == "videos/door 1.mp4"
