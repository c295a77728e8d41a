"""The message that makes a camera a device in Home Assistant."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from rtyolo.outputs.mqtt.topics import Topics
from rtyolo.status import SourceStatus

Entity = dict[str, Any]


def announcement(topics: Topics, camera: SourceStatus, with_snapshot: bool) -> tuple[str, bytes]:
    """The topic and the payload. Its ids come from names alone, so they outlast a restart."""
    availability, device = topics.of(camera.name, "availability"), _id(topics.of(camera.name, ""))
    entities = {"objects": _count("Objects", "objects"), "occupancy": _occupancy("Occupancy", "objects")}
    for zone in camera.tally.zones if camera.tally else ():
        entities[f"zone {zone}"] = _count(f"{zone} objects", "zones", zone)
        entities[f"occupancy {zone}"] = _occupancy(f"{zone} occupancy", "zones", zone)
    for line in camera.tally.lines if camera.tally else ():
        for way in "in", "out":
            crossings = _count(f"{line} {way}", "lines", line, way)
            entities[f"{way} {line}"] = {**crossings, "state_class": "total_increasing"}
    for entity in entities.values():
        entity.update(state_topic=topics.of(camera.name, "counts"), availability_topic=availability)
    # These two are most wanted while the camera is away, so they have no availability of their own.
    entities["connected"] = {
        "platform": "binary_sensor",
        "name": "Connected",
        "device_class": "connectivity",
        "entity_category": "diagnostic",
        "state_topic": availability,
        "payload_on": "online",
        "payload_off": "offline",
    }
    if with_snapshot:
        topic = topics.of(camera.name, "snapshot")
        entities["snapshot"] = {"platform": "image", "name": "Snapshot", "image_topic": topic}
    by_id = {_id(device + key): entity for key, entity in entities.items()}
    payload = {
        "device": {"identifiers": [device], "name": camera.name, "model": "rtyolo camera"},
        "origin": {"name": "rtyolo"},
        "components": {key: {**entity, "unique_id": key} for key, entity in by_id.items()},
    }
    return f"homeassistant/device/{device}/config", json.dumps(payload).encode()


def _count(name: str, *keys: str) -> Entity:
    template = f"{{{{ {_total(keys)} }}}}"
    return {"platform": "sensor", "name": name, "state_class": "measurement", "value_template": template}


def _occupancy(name: str, *keys: str) -> Entity:
    template = f"{{{{ 'ON' if {_total(keys)} else 'OFF' }}}}"
    return {
        "platform": "binary_sensor",
        "name": name,
        "device_class": "occupancy",
        "value_template": template,
    }


def _total(keys: tuple[str, ...]) -> str:
    """Jinja for a sum over labels. Names go in as quoted strings, and may be missing from older counts."""
    path = "".join(f".get({json.dumps(key, ensure_ascii=False)}, {{}})" for key in keys)
    return f"value_json{path}.values() | sum"


def _id(text: str) -> str:
    """An id may hold only ASCII letters, digits, _ and -."""
    return f"rtyolo_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
