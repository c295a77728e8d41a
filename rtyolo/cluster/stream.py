"""The usual run, checked and planned on this machine, with a Cluster where its Pipeline would be."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from rtyolo.api.stream import Stream, Where
from rtyolo.cluster.driver import Cluster
from rtyolo.cluster.options import ClusterOptions
from rtyolo.cluster.remote import connect, disconnect
from rtyolo.cluster.worker import Recipe
from rtyolo.errors import DeviceError, OptionError
from rtyolo.models.precision import with_precision
from rtyolo.outputs.targets import Targets
from rtyolo.outputs.video.segments import Segments
from rtyolo.settings.model import DetectorOptions
from rtyolo.sources.network import NetworkCamera
from rtyolo.sources.source import Input
from rtyolo.sources.video import VideoFile


class ClusterStream(Stream):
    def __init__(self, sources: Sequence[Where], options: dict[str, Any], cluster: ClusterOptions) -> None:
        assert cluster.ray
        wanted = DetectorOptions.pick(options)
        # The detector here only reads the model; it never builds an engine.
        super().__init__(sources, {**options, "device": "cpu"}, iterable=False)
        self._planned = [_portable(*pair) for pair in self._planned]
        detector, count = self.detectors[0], len(self._planned)
        calibrated = with_precision(detector.model, "int8") if wanted.precision == "int8" else None
        machines, gpus = connect(cluster.ray)
        gpu = wanted.device.startswith("cuda") or (wanted.device == "auto" and gpus > 0)
        workers = cluster.workers or (gpus if gpu else machines)
        if not workers:
            disconnect()
            raise DeviceError(f"the Ray cluster has no {'GPU' if gpu else 'CPU'} to give.")
        # As on one machine, only a lone source has the input fitted to it: boxes don't depend on the groups.
        size = wanted.size if count == 1 else detector.size
        shared = {"precision": wanted.precision, "resize": wanted.resize, "size": size}
        recipe = Recipe(detector.model, calibrated, gpu, shared)
        self.pipeline = Cluster(self.pipeline.control, recipe, min(workers, count))

    def __enter__(self) -> Self:
        try:
            return super().__enter__()
        except BaseException:
            disconnect()
            raise

    def close(self, timeout: float | None = None) -> None:
        """Ray kills the workers when this process ends, so their recordings are always waited for."""
        super().close()


def _portable(source: Input, targets: Targets) -> tuple[Input, Targets]:
    """With paths that don't depend on a worker's own folder."""
    if isinstance(source.reader, VideoFile) and source.reader.path.is_file():
        source.reader.path = source.reader.path.absolute()
    elif not isinstance(source.reader, NetworkCamera):
        what = "holds pictures. Try FOLDER/*.mp4" if source.is_still else "belongs to this machine"
        raise OptionError("ray", f"it takes network cameras and video files, but {source.name} {what}.")
    if isinstance(targets.recording, Segments):
        targets.recording.folder = Path(os.path.abspath(targets.recording.folder))
    elif isinstance(targets.recording, Path):
        targets = replace(targets, recording=Path(os.path.abspath(targets.recording)))
    return source, targets
