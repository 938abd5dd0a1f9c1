// The script of a run's page. It moves between turns, and updates the page while the run is open.
// All markup comes from the server's templates. Streamed text is inserted as text, never as HTML.

import { showTimes } from "./page.js";

const steps = document.getElementById("steps");
const draft = document.getElementById("draft");

// The heading of the turn that the viewer last moved to.
let turn;
window.addEventListener("hashchange", () => (turn = null));

// Moves to the next turn (1) or the previous one (-1), loading another page of steps if need be.
function move(by) {
  const turns = [...steps.querySelectorAll(".turn")];
  turn ??= turns.find((each) => `#${each.id}` === location.hash);
  const next = turn ? turns[turns.indexOf(turn) + by] : turns.at(by > 0 ? 0 : -1);
  if (next) {
    turn = next;
    next.focus({ preventScroll: true });
    next.scrollIntoView();
  } else if (turn && document.querySelector(by > 0 ? "[rel=next]" : "[rel=prev]")) {
    goTo(Number(turn.id.slice("turn-".length)) + by);
  }
}

function goTo(number) {
  location.assign(`${document.getElementById("jump").action}?turn=${number}#turn-${number}`);
}

for (const button of document.querySelectorAll("[data-move]")) {
  button.addEventListener("click", () => move(Number(button.dataset.move)));
}
document.addEventListener("keydown", (event) => {
  const by = { j: 1, k: -1 }[event.key];
  const isTyping = event.target.matches("input, textarea, select");
  if (by && !isTyping && !event.ctrlKey && !event.metaKey && !event.altKey) move(by);
});
document.getElementById("jump")?.addEventListener("submit", (event) => {
  event.preventDefault();
  goTo(event.target.elements.turn.valueAsNumber);
});

// Each panel's HTML as the server last sent it, so that an unchanged panel is left alone.
const lastServed = new Map();

function replacePanel(panel) {
  if (lastServed.get(panel.id) === panel.outerHTML) return;
  lastServed.set(panel.id, panel.outerHTML);
  const old = document.getElementById(panel.id);
  // If the new panel has the same form, the old element is kept, so that typed text is not lost.
  const focused = document.activeElement;
  for (const form of panel.querySelectorAll("form")) {
    const kept = [...old.querySelectorAll("form")].find((each) => isSameForm(each, form));
    if (kept) (form.closest("details") ?? form).replaceWith(kept.closest("details") ?? kept);
  }
  old.replaceWith(panel);
  if (panel.contains(focused)) focused.focus({ preventScroll: true });
}

function isSameForm(one, other) {
  return one.id === other.id && one.action === other.action && one.textContent === other.textContent;
}

async function fetchUpdates() {
  const response = await fetch(steps.dataset.news, { redirect: "manual" });
  // A redirect means that the session has ended. Loading the page again leads to the sign-in form.
  if (response.type === "opaqueredirect") return location.assign(location.pathname);
  if (!response.ok) throw new Error(`The server answered ${response.status}.`);
  const updates = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = updates.getElementById("steps");
  const isAtEnd = scrollY > 0 && innerHeight + scrollY > document.body.scrollHeight - 80;
  steps.append(...fresh.children);
  steps.dataset.news = fresh.dataset.news;
  updates.querySelectorAll("[data-panel]").forEach(replacePanel);
  showTimes();
  if (isAtEnd) document.getElementById("now").scrollIntoView({ block: "nearest" });
  if ("more" in fresh.dataset) isBehind = true;
}

let isBehind = false;
let isFetching = false;

// Fetches updates until the page is current. Only one request is in flight at a time.
async function catchUp() {
  isBehind = true;
  if (isFetching) return;
  isFetching = true;
  while (isBehind) {
    isBehind = false;
    let pause = 200;
    await fetchUpdates().catch(() => ([isBehind, pause] = [true, 3000]));
    await new Promise((resume) => setTimeout(resume, pause));
  }
  isFetching = false;
}

let stream;
// The model's attempt whose unfinished text is in `draft`.
let attempt;

function listen() {
  stream?.close();
  // A browser allows only a few connections to each server, so a hidden tab gives its own up.
  if (document.hidden || !draft?.dataset.events) return;
  stream = new EventSource(draft.dataset.events);
  const on = (name, react) => stream.addEventListener(name, (e) => react(JSON.parse(e.data)));
  const drop = (event) => event.attempt === attempt && draft.replaceChildren();
  stream.onopen = () => (draft.replaceChildren(), catchUp());
  stream.onerror = () => {
    if (stream.readyState !== EventSource.CLOSED) return;
    catchUp();
    setTimeout(listen, 3000);
  };
  on("text", (event) => {
    if (event.attempt !== attempt) draft.replaceChildren();
    attempt = event.attempt;
    draft.append(event.text);
  });
  on("discard", drop);
  on("step", (event) => (drop(event), catchUp()));
  on("pause", catchUp);
  on("end", () => {
    delete draft.dataset.events;
    stream.close();
    draft.replaceChildren();
    catchUp();
  });
}

listen();
// The stream tells only of this run. What an open child or undo does has to be fetched.
setInterval(() => {
  if (draft && !document.hidden && document.querySelector("[data-follows-others]")) catchUp();
}, 2000);
document.addEventListener("visibilitychange", listen);
