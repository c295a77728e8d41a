"""Ultralytics at its defaults: MODEL VIDEO SIZE [--record]."""

import json
import sys

from ultralytics import YOLO

model, video, size = sys.argv[1:4]
options = {"conf": 0.25, "iou": 0.45, "imgsz": int(size), "device": "cpu", "save": "--record" in sys.argv}
for result in YOLO(model).predict(video, stream=True, verbose=False, **options):
    rows = [{"box": row[:4], "score": row[4], "class_id": int(row[5])} for row in result.boxes.data.tolist()]
    print(json.dumps({"detections": rows}), flush=True)
print("closed", flush=True)
