// Drawing on the opened source's picture. Nothing is sent to the server.

import { show } from "./dom.js";
import { fault, outline, spell } from "./regions.js";

const REACH_PIXELS = 22;
const MOST_POINTS = 100;
const NAMES = { line: "gate", zone: "yard", ignore: "" };
const AREA = "Tap each corner in turn, or two opposite corners of a rectangle. Drag to adjust.";
const HINTS = { line: "Tap its two ends, and drag to adjust. The arrow points in.", zone: AREA, ignore: AREA };

const [panel, tools, board] = ["#sketch", "#tools", "#board"].map((id) => document.querySelector(id));
const part = (selector) => panel.querySelector(selector);
let [tile, kind, points, held] = [undefined, undefined, [], undefined];

export function sketchOn(opened) {
  tile = opened;
  tile?.part(".title").append(tools);
  tile?.part(".stage").append(board);
  tile?.card.append(panel);
  choose(undefined);
}

function choose(chosen) {
  [kind, points] = [chosen, []];
  for (const button of tools.querySelectorAll("[value]")) button.ariaPressed = button.value === kind;
  panel.hidden = !kind;
  board.toggleAttribute("hidden", !kind);
  part("label").hidden = kind === "ignore";
  part("input").value = NAMES[kind] ?? "";
  redraw();
}

// Where the picture sits on the board, which has black bars beside it or above it.
function frame() {
  const [{ width, height }, room] = [tile.canvas, board.getBoundingClientRect()];
  const scale = Math.min(room.width / width, room.height / height);
  return { size: [width * scale, height * scale], start: [(room.width - width * scale) / 2, (room.height - height * scale) / 2], room };
}

function toBoard(point) {
  const { size, start } = frame();
  return point.map((percent, axis) => start[axis] + (percent * size[axis]) / 100);
}

function toPercent(pointer) {
  const { size, start, room } = frame();
  const within = (value, axis) => Math.min(Math.max((value - start[axis]) / size[axis], 0), 1);
  return [pointer.clientX - room.left, pointer.clientY - room.top].map((value, axis) => Math.round(1000 * within(value, axis)) / 10);
}

function apart(a, b) {
  const [[x1, y1], [x2, y2]] = [toBoard(a), toBoard(b)];
  return Math.hypot(x2 - x1, y2 - y1);
}

// "In" is to the right of the way from the first point to the second.
function arrow([[x1, y1], [x2, y2]]) {
  const length = Math.hypot(x2 - x1, y2 - y1) || 1;
  const [dx, dy] = [(x2 - x1) / length, (y2 - y1) / length];
  const at = (along, across) => [(x1 + x2) / 2 + along * dx - across * dy, (y1 + y2) / 2 + along * dy + across * dx];
  return `M${at(0, 0)}L${at(0, 30)}M${at(-8, 20)}L${at(0, 30)}M${at(8, 20)}L${at(0, 30)}`;
}

function redraw() {
  if (!kind) return;
  const [corners, name] = [outline(kind, points).map(toBoard), part("input").value.trim()];
  const [shape, handles] = board.children;
  shape.setAttribute("d", corners.length > 1 ? `M${corners.join("L")}${kind === "line" ? arrow(corners) : "Z"}` : "");
  handles.setAttribute("d", points.map((point) => `M${toBoard(point)}h0`).join(""));
  const problem = points.length > 1 ? fault(kind, name, points) : "";
  show(part("p"), problem || HINTS[kind]);
  part("p").classList.toggle("wrong", Boolean(problem));
  const words = points.length > 1 && !problem ? spell(kind, name, points, tile.source.name) : {};
  for (const key of ["flag", "toml"]) {
    show(part(`#${key}`), words[key] ?? "");
    Object.assign(part(`#${key} + button`), { disabled: !words[key], textContent: key === "flag" ? "Copy flag" : "Copy TOML" });
  }
}

board.onpointerdown = (pointer) => {
  const point = toPercent(pointer);
  const distances = points.map((other) => apart(point, other));
  const full = points.length === (kind === "line" ? 2 : MOST_POINTS);
  const adding = !full && !(Math.min(...distances) < REACH_PIXELS);
  held = { index: adding ? points.length : distances.indexOf(Math.min(...distances)), first: !points.length };
  points[held.index] = point;
  board.setPointerCapture(pointer.pointerId);
  redraw();
};

board.onpointermove = (pointer) => {
  if (!held) return;
  const point = toPercent(pointer);
  // A drag from the first point pulls out the second.
  if (held.first && apart(point, points[0]) > REACH_PIXELS) held = { index: 1 };
  if (!held.first) points[held.index] = point;
  redraw();
};

board.onlostpointercapture = () => (held = undefined);
new ResizeObserver(redraw).observe(board);
part("input").oninput = redraw;
part("#undo").onclick = () => (points.pop(), redraw());
for (const button of tools.querySelectorAll("[value]")) {
  button.onclick = () => choose(button.value === kind ? undefined : button.value);
}
for (const button of panel.querySelectorAll("code + button")) {
  button.onclick = () => {
    // Unlike navigator.clipboard, this also works over plain HTTP.
    getSelection().selectAllChildren(button.previousElementSibling);
    if (document.execCommand("copy")) button.textContent = "Copied";
  };
}
