import os
import threading

import pytest

from rtyolo.cluster.worker import Forgotten, Worker


def test_a_worker_whose_node_has_gone_counts_as_lost_and_not_as_finished(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", lambda _: None)  # That thread would end this process.
    monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
    worker = Worker(recipe=None)
    worker.open("cameras")
    assert not worker.report("cameras", stop=False).done
    monkeypatch.setattr(os, "getppid", lambda: -1)
    for call in lambda: worker.report("cameras", stop=False), lambda: worker.open("cameras"):
        with pytest.raises(Forgotten):
            call()
