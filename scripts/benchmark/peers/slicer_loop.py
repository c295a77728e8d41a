"""supervision's InferenceSlicer over Ultralytics, both at their defaults: MODEL FOLDER."""

import json
import sys
from pathlib import Path

import cv2
import supervision
from ultralytics import YOLO

model = YOLO(sys.argv[1], task="detect")


def detect(pixels):
    (result,) = model.predict(pixels, conf=0.25, iou=0.45, device="cpu", verbose=False)
    return supervision.Detections.from_ultralytics(result)


slicer = supervision.InferenceSlicer(detect)
for path in sorted(Path(sys.argv[2]).glob("*.jpg"), key=lambda path: int(path.stem)):
    found = slicer(cv2.imread(str(path)))
    columns = found.xyxy.tolist(), found.confidence.tolist(), found.class_id.tolist()
    rows = [dict(zip(("box", "score", "class_id"), row, strict=True)) for row in zip(*columns, strict=True)]
    print(json.dumps({"detections": rows}), flush=True)
print("closed", flush=True)
