// Where the time goes. A stage that sees few frames may be slow for each and still cost little, so shares are ranked.

import { make, show, sum } from "./dom.js";

const WINDOW_MS = 10000;
let samples = [];

export function showStages(stages, finished) {
  const now = performance.now();
  const since = (name, key, before) => stages[name][key] - (before[name]?.[key] ?? 0);
  const sameRun = (before) => Object.keys(stages).every((name) => since(name, "frames", before) >= 0);
  samples = samples.filter((sample) => !finished && now - sample.at < WINDOW_MS && sameRun(sample.stages));
  const before = samples[0]?.stages ?? {};
  show(document.querySelector("#time p"), samples.length ? "Over the last ten seconds" : "Over the whole run");
  samples.push({ at: now, stages });

  const rows = Object.keys(stages)
    .map((name) => ({ name, seconds: since(name, "seconds", before), frames: since(name, "frames", before) }))
    .filter((row) => row.seconds > 0)
    .sort((a, b) => b.seconds - a.seconds);
  const total = sum(rows.map((row) => row.seconds));
  show(
    document.querySelector("#stages"),
    ...rows.flatMap(({ name, seconds, frames }) => {
      const bar = make("i");
      bar.style.width = `${(100 * seconds) / rows[0].seconds}%`;
      const each = frames ? ((1000 * seconds) / frames).toFixed(2) : "–";
      return [make("span", name), bar, make("data", `${Math.round((100 * seconds) / total)}%`), make("small", each)];
    }),
  );
}
