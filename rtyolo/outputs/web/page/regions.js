// A line, zone or ignored area as a flag and as TOML. Points are [x, y] in percent, so any resolution fits.

const turn = (a, b, c) => (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
const forShell = (text) => (/^[\w%,.=-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const tomlKey = (text) => (/^[\w-]+$/.test(text) ? text : JSON.stringify(text));

export function outline(kind, points) {
  if (kind === "line" || points.length !== 2) return points;
  const [[x1, y1], [x2, y2]] = points;
  return [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];
}

// What rtyolo would refuse, said before it is copied.
export function fault(kind, name, points) {
  const corners = outline(kind, points);
  const edges = corners.map((corner, index) => [corner, corners[(index + 1) % corners.length]]);
  const cross = ([a, b], [c, d]) => turn(a, b, c) * turn(a, b, d) < 0 && turn(c, d, a) * turn(c, d, b) < 0;
  if (kind !== "ignore" && !name) return "Give it a name.";
  if (kind === "line") return String(points[0]) === String(points[1]) ? "Move its ends apart." : "";
  if (edges.some((one) => edges.some((other) => cross(one, other)))) return "Its sides cross. Move a corner.";
  return edges.every(([a, b]) => Math.abs(turn(corners[0], a, b)) < 1e-6) ? "It encloses nothing." : "";
}

export function spell(kind, name, points, source) {
  const numbers = points.flat().map((number) => `${number}%`).join(",");
  const value = kind === "ignore" ? numbers : `${name}=${numbers}`;
  const setting = kind === "ignore" ? `ignore = ["${numbers}"]` : `${kind}s.${tomlKey(name)} = "${numbers}"`;
  return {
    flag: `--${kind}${value.startsWith("-") ? "=" : " "}${forShell(value)}`,
    toml: `${setting}  # under [cameras.${tomlKey(source)}]`,
  };
}
