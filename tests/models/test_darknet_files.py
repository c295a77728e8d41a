"""A network that Darknet trained loads from any of its files, with nothing renamed."""

import pytest

from harness.networks import CFG, write_weights
from rtyolo import ModelError
from rtyolo.models.load import load_model

DATA = "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n"


@pytest.fixture
def darknet(tmp_path):
    """With some of the files that Darknet comes with."""
    files = {
        "cfg/net_custom.cfg": CFG,
        "cfg/other.cfg": CFG,
        "cfg/voc.data": "classes=2\nnames=data/voc.names\nbackup=backup",
        "data/voc.names": "aeroplane\nbicycle",
        "data/obj.data": DATA,
        "data/obj.names": "cat\ndog\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "backup").mkdir()
    for stage in "900", "1000", "last", "final":
        write_weights(tmp_path / "backup" / f"net_custom_{stage}.weights", CFG)
    return tmp_path


def loaded(path):
    model = load_model(path)
    return model.name, model.description.names


@pytest.mark.parametrize("given", ["data/obj.data", "cfg/net_custom.cfg", "backup/net_custom_final.weights"])
def test_from_any_of_its_files(darknet, given):
    assert loaded(darknet / given) == ("net_custom_final.weights", ("cat", "dog"))


def test_the_most_finished_weights_are_taken(darknet, monkeypatch):
    monkeypatch.chdir(darknet / "data")
    for stage in "final", "last", "1000", "900":
        assert loaded("obj.data")[0] == f"net_custom_{stage}.weights"
        (darknet / "backup" / f"net_custom_{stage}.weights").unlink()
    with pytest.raises(ModelError, match=r"obj\.data leads to no network with 2 classes"):
        load_model("obj.data")


@pytest.mark.parametrize("elsewhere", ["/content/drive/My Drive/darknet/", "C:\\darknet\\"])
def test_a_data_file_from_another_machine(darknet, elsewhere):
    text = DATA.replace("= data/", f"= {elsewhere}data/").replace("= backup/", f"= {elsewhere}backup")
    (darknet / "data" / "obj.data").write_text(text, "utf-8-sig", newline="\r\n")
    assert loaded(darknet / "data" / "obj.data") == ("net_custom_final.weights", ("cat", "dog"))


def test_a_data_file_with_comments_after_its_values(darknet):
    (darknet / "data" / "obj.names").rename(darknet / "data" / "set#2.names")
    text = DATA.replace("obj.names", "set#2.names").replace("\n", "  # a note\n")
    (darknet / "data" / "obj.data").write_text(text)
    assert loaded(darknet / "data" / "obj.data") == ("net_custom_final.weights", ("cat", "dog"))


def test_names_and_networks_are_never_guessed_between(darknet, caplog):
    write_weights(darknet / "backup" / "other_final.weights", CFG)
    with pytest.raises(
        ModelError, match=r"more than one network\. Give .*net_custom_final.* or .*other_final"
    ):
        load_model(darknet / "data" / "obj.data")
    (darknet / "data" / "obj.data").unlink()
    assert loaded(darknet / "cfg" / "other.cfg")[1] == ("cat", "dog")
    (darknet / "data" / "tools.names").write_text("saw\nfile")
    assert loaded(darknet / "cfg" / "other.cfg")[1] == ("class0", "class1")
    assert "obj.names and tools.names could each name" in caplog.text
