"""Exports untrained Ultralytics networks, and records Ultralytics' own boxes for them.

check_exports.py runs this in Ultralytics' environment:

    python ultralytics_exports.py PICTURES OUT [PATTERN]
"""

import base64
import json
import re
import sys
import zlib
from itertools import product
from pathlib import Path

import cv2
import torch
from ultralytics import RTDETR, YOLO, settings
from ultralytics.data.augment import LetterBox

CONF, IOU, PICTURES = 0.25, 0.45, 3
WITH_NMS = {"nms": True, "conf": CONF, "iou": IOU}
NETWORKS = [
    *product(("yolov8n", "yolo11n"), (1, 2, 80), ({}, {"dynamic": True})),
    *product(
        ["yolo26n"], (1, 2, 80), ({"nms": False}, {"nms": False, "dynamic": True})
    ),  # The NMS-free head.
    *((network, 80, {}) for network in ("yolov5n", "yolov9t", "yolov10n", "yolo12n", "yolov8n-p6")),
    ("yolo26n", 2, {}),
    ("yolo26n", 80, {"dynamic": True}),
    ("yolov10n", 1, {"nms": False, "dynamic": True}),
    ("yolo11n", 2, {"imgsz": (192, 320), "simplify": False, "opset": 12}),
    ("yolo11n", 80, {"batch": 3}),
    ("yolov8n", 2, {"half": True}),
    ("yolov8n", 80, WITH_NMS),
    ("yolov8n", 2, WITH_NMS | {"dynamic": True}),
    *(
        (f"{network}-{task}", classes, options)
        for task, classes in (("seg", 3), ("pose", 1), ("obb", 15))
        for network, options in (
            ("yolov8n", {}),
            ("yolov8n", WITH_NMS),
            ("yolo11n", {"dynamic": True}),
            ("yolo26n", {}),
            ("yolo26n", {"nms": False}),
        )
    ),
    ("yolov8n-pose", 2, {"keypoints": (5, 2)}),
    ("yolo26n-pose", 2, {"keypoints": (4, 3), "nms": False}),
    ("rtdetr-l", 80, {}),
    ("rtdetr-l", 2, {"dynamic": True}),
]


def untrained(network, classes, keypoints, pictures):
    """Left alone, it gives every cell the same score. So its statistics and class logits are rescaled."""
    torch.manual_seed(0)
    yolo = (RTDETR if "rtdetr" in network else YOLO)(f"{network}.yaml")
    more = {"data_kpt_shape": keypoints} if keypoints else {}
    model = yolo.model = type(yolo.model)(f"{network}.yaml", nc=classes, verbose=False, **more)
    model.args, model.task = {"imgsz": 320, "data": None}, yolo.task
    model.names = {index: f"thing {index}" for index in range(classes)}
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.data.fill_(0.3)  # At 1, the network magnifies rounding until nothing compares.
    head = model.model[-1]
    if "rtdetr" in network:
        with torch.no_grad():
            model.train()(pictures)
            logits = model.eval()(pictures)[1][1][-1].flatten(1)
            head.dec_score_head[-1].bias += (
                torch.logit(torch.tensor(CONF)) - logits.topk(60).values[:, -1].mean()
            )
        return yolo
    branches = [branch for name in ("cv3", "one2one_cv3") for branch in [getattr(head, name, None)] if branch]
    seen = {}
    hooks = [
        level[-1].register_forward_hook(lambda layer, _, logits: seen.update({layer: logits}))
        for branch in branches
        for level in branch
    ]
    with torch.no_grad():
        model.train()(pictures)
        model.eval()(pictures)
        for hook in hooks:
            hook.remove()
        for layer, logits in seen.items():
            mean, spread = logits.mean((0, 2, 3)), logits.std((0, 2, 3))
            best = ((logits - mean[:, None, None]) / spread[:, None, None]).amax(1).flatten(1)
            edge = best.topk(min(25, best.shape[1] // 4)).values[:, -1].median()
            gain = min(1, 5 / (best.max() - edge))
            layer.weight *= gain / spread[:, None, None, None]
            layer.bias.copy_(((layer.bias - mean) / spread - edge) * gain + torch.logit(torch.tensor(CONF)))
    return yolo


def export(yolo, path, options):
    yolo.model.pt_path = str(path.with_suffix(".pt"))
    Path(yolo.export(format="onnx", **{"imgsz": 320} | options)).replace(path)


def record(result):
    """Rows of a box, score and class, and what else each box has."""
    if result.obb is not None:
        found, height, width = result.obb, *result.orig_shape
        boxes = torch.minimum(found.xyxy.clamp(0), torch.tensor([width, height] * 2))
        rows = torch.column_stack([boxes, found.conf, found.cls])
        return {"rows": rows.tolist(), "corners": found.xyxyxyxy.tolist()}
    more = {}
    if result.keypoints is not None:
        more["keypoints"] = result.keypoints.data.tolist()
    if result.masks is not None:
        more["masks"] = [
            base64.b64encode(zlib.compress(mask.tobytes())).decode() for mask in result.masks.data.numpy()
        ]
    height, width = result.orig_shape
    rows = result.boxes.data.clone()
    rows[:, :4] = torch.minimum(rows[:, :4].clamp(0), torch.tensor([width, height] * 2))
    return {"rows": rows.tolist()} | more


def main(folder, out, pattern=""):
    settings.update(sync=False)
    torch.set_num_threads(1)
    files = sorted(folder.glob("*.jpg"))[:12]
    for network, classes, options in NETWORKS:
        name = "-".join([network, str(classes), *(key for key in options if key not in ("conf", "iou"))])
        name = name if options.get("nms") else name.replace("nms", "free")
        path = out / f"{name}.onnx"
        if path.with_suffix(".json").exists() or not re.search(pattern, name):
            continue
        size = 640 if options.get("dynamic") else options.get("imgsz", 320)
        if not path.exists():
            boxed = torch.stack(
                [torch.from_numpy(LetterBox(size)(image=cv2.imread(str(f)))) for f in files[:4]]
            )
            pictures = boxed.flip(3).permute(0, 3, 1, 2) / 255
            export(untrained(network, classes, options.pop("keypoints", None), pictures), path, options)
        exported, found = YOLO(path), {}
        for file in files:
            batch = [cv2.imread(str(file))] * options.get("batch", 1)
            asked = {"conf": CONF, "iou": IOU, "imgsz": size, "rect": False, "retina_masks": True}
            recorded = record(exported(batch, verbose=False, **asked)[0])
            scores = {row[4] for row in recorded["rows"]}
            # Scores that saturate tie, and NMS takes ties in no defined order.
            if 20 <= len(scores) <= 200 and max(scores) < 0.999:
                found[str(file)] = recorded
            if len(found) == PICTURES:
                break
        path.with_suffix(".json").write_text(json.dumps(found))
    if re.search(pattern, "yolo11n-cls") and not (path := out / "yolo11n-cls.onnx").exists():
        export(YOLO("yolo11n-cls.yaml"), path, {})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), *sys.argv[3:])
