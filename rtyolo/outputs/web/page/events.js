// The strip of recent events, and the player that a clip's snapshot opens.

import { copyOf, make, span } from "./dom.js";

const player = document.querySelector("#player");
const video = player.querySelector("video");
const cards = new Map();

const WORDS = {
  clip: (event) => [event.labels.join(", "), span(Math.round(event.seconds))].filter(Boolean).join(", "),
  crossing: (event) => `${event.label} ${event.direction} at ${event.line}`,
  enter: (event) => `${event.label} entered ${event.zone}`,
  connected: () => "connected",
  disconnected: () => "disconnected",
  dropping: (event) => `${event.output} is dropping`,
};

function when({ utc, time }) {
  if (!utc) return `${Math.floor(time / 60)}:${String(Math.floor(time % 60)).padStart(2, "0")}`;
  const date = new Date(utc);
  const today = date.toDateString() === new Date().toDateString();
  return today ? date.toLocaleTimeString() : date.toLocaleString();
}

const caption = (event) => [make("small", `${when(event)} ${event.source}`), " ", make("span", WORDS[event.event](event))];

function clipCard(event) {
  const card = copyOf("#clip");
  const picture = card.querySelector("img");
  if (event.snapshot) picture.src = event.snapshot;
  picture.onerror = () => picture.removeAttribute("src");
  card.append(...caption(event));
  card.onclick = () => {
    player.querySelector("h2").replaceChildren(...caption(event));
    player.querySelector("p").textContent = "";
    video.onerror = () => {
      const causes = "the run has ended, the file is gone, or this browser lacks its codec";
      player.querySelector("p").textContent = `Can't play ${event.file}: ${causes}.`;
    };
    video.src = event.clip;
    player.showModal();
  };
  return card;
}

player.addEventListener("click", ({ target }) => target === player && player.close());
player.onclose = () => {
  video.removeAttribute("src");
  video.load(); // Lets go of the connection.
};

// `events` come newest first. Cards that are already there stay as they are.
export function showEvents(events) {
  for (const [id, card] of cards) {
    if (events.some((event) => event.id === id)) continue;
    card.remove();
    cards.delete(id);
  }
  for (const event of events.filter(({ id }) => !cards.has(id)).reverse()) {
    cards.set(event.id, event.clip ? clipCard(event) : make("p", ...caption(event)));
    document.querySelector(event.clip ? "#clips" : "#happenings").prepend(cards.get(event.id));
  }
  document.querySelector("#events").hidden = !events.length;
}
