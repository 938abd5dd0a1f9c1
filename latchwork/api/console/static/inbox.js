// The script of the inbox and of the pages that decide approvals. It keeps them current, remembers
// the selection across searches, and gives them keyboard shortcuts. All markup comes from the server.

import { stored } from "./drafts.js";
import { fetchQuietly, showTimes } from "./page.js";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const inbox = document.getElementById("inbox");
const MOST_SHOWN = 125; // Their ids must fit in an address.

// Live updates

// Each part as the server last sent it. One with a form has a `data-version`, and is replaced only
// when that changes, so that typing is not interrupted.
const versionOf = (part) => part.dataset.version ?? part.outerHTML.replace(/<time.*?<\/time>/g, "");
const versions = new Map(all("[data-part]").map((part) => [part.id, versionOf(part)]));

function replaceParts(fresh) {
  for (const part of all("[data-part]", fresh)) {
    const old = document.getElementById(part.id);
    if (!old || versions.get(part.id) === versionOf(part)) continue;
    versions.set(part.id, versionOf(part));
    const focused = all("a, button", old).indexOf(document.activeElement);
    old.replaceWith(part);
    // The focus never moves to a button, since Enter would then press one that was not chosen.
    if (all("a, button", part)[focused]?.href) all("a, button", part)[focused].focus();
  }
}

// The viewer may be about to press a button, which must not become another approval's. So an item
// that no longer waits keeps its place, and a new one goes to the end of its list.
function updateItems(fresh) {
  const gone = fresh.getElementById("inbox").dataset.gone.split(" ");
  const leaving = waitingItems().filter((item) => gone.includes(item.dataset.item));
  for (const item of leaving) {
    item.classList.add("gone");
    for (const control of all("button, [type=checkbox]", item)) control.disabled = true;
    for (const box of all("[type=checkbox]", item)) selected.delete(box.value);
  }
  const arriving = all("[data-item]", fresh).slice(0, Math.max(0, MOST_SHOWN - waitingItems().length));
  if (arriving.length && document.getElementById("nothing")) {
    if (!document.activeElement.matches("input, select")) return location.reload();
    document.getElementById("nothing").remove();
  }
  for (const item of arriving) {
    const list = document.getElementById(item.parentElement.id);
    item.classList.add("new");
    list.append(item);
    list.closest("section").hidden = false;
  }
  if (leaving.length || arriving.length) {
    document.getElementById("announcement").textContent =
      `${arriving.length} new, and ${leaving.length} no longer waiting.`;
  }
  showSelection();
}

const waitingItems = () => all("[data-item]:not(.gone)");

async function update(source) {
  const address = new URL(source.dataset.source, location);
  if (inbox) {
    const shown = waitingItems().map((item) => item.dataset.item);
    for (const each of shown.length ? shown : ["none"]) address.searchParams.append("shown", each);
  }
  const html = await fetchQuietly(address);
  // Once a form is sent, its own effect must not be shown as news while the next page loads.
  if (html === null || document.querySelector("form[aria-busy]")) return;
  const fresh = new DOMParser().parseFromString(html, "text/html");
  document.getElementById("waiting").textContent = fresh.getElementById("waiting").textContent;
  if (inbox) updateItems(fresh);
  if (!document.getElementById("nothing")) replaceParts(fresh);
  if (!fresh.getElementById(source.id).dataset.source) delete source.dataset.source;
  showTimes();
}

async function follow(source) {
  while (source.dataset.source) {
    await new Promise((resume) => setTimeout(resume, all("[data-item]").length ? 3000 : 1500));
    if (!document.hidden) await update(source);
  }
}

// The selection

const tray = document.getElementById("selection");
const selected = new Set(stored("selected") ?? []);
const boxes = () => all("[form=selection]:enabled");

function showSelection() {
  stored("selected", [...selected]);
  for (const box of all("[form=selection]")) box.checked = selected.has(box.value);
  // Approvals that were selected under another search are sent too.
  const elsewhere = [...selected].filter((id) => !boxes().some((box) => box.value === id));
  for (const input of all("[name=id]", tray)) input.remove();
  for (const value of elsewhere) {
    tray.append(Object.assign(document.createElement("input"), { type: "hidden", name: "id", value }));
  }
  const text = `${selected.size} selected${elsewhere.length ? `, ${elsewhere.length} not on this page` : ""}`;
  if (tray.querySelector("output").value !== text) tray.querySelector("output").value = text;
  tray.hidden = !selected.size;
}

function select(ids, isSelected) {
  for (const id of ids) isSelected ? selected.add(id) : selected.delete(id);
  showSelection();
}

if (inbox) {
  document.addEventListener("change", ({ target }) => {
    if (target.form === tray) select([target.value], target.checked);
  });
  tray.addEventListener("reset", (event) => (event.preventDefault(), select([...selected], false)));
  const everything = document.getElementById("select-all");
  everything.hidden = false;
  everything.addEventListener("click", () => select(boxes().map((box) => box.value), true));
  showSelection();
} else if (document.getElementById("decide")) {
  // What is still open on the selection's page is the selection from now on.
  stored("selected", document.getElementById("decide").dataset.open.split(" ").filter(Boolean));
} else if (document.querySelector("footer[hidden]")) {
  stored("selected", [...selected].filter((id) => !document.getElementById(id)));
}

// The keyboard

const shortcuts = document.getElementById("shortcuts");
const useKeys = shortcuts.querySelector("input");
shortcuts.hidden = false;
useKeys.checked = stored("keys") ?? true;
useKeys.addEventListener("change", () => stored("keys", useKeys.checked));

function move(by) {
  const items = all("[data-item]");
  const at = items.indexOf(document.activeElement.closest("[data-item]"));
  const ahead = by > 0 ? items.slice(at + 1) : items.slice(0, Math.max(at, 0)).reverse();
  const next = ahead.find((item) => !item.matches(".gone"));
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

// A key acts on the element that names it in `data-key`: in the focused item, or else outside all.
function press(key) {
  const item = document.activeElement.closest("[data-item]");
  const named = all("[data-key]").filter((each) => each.dataset.key === key && each.getClientRects().length);
  const target = named.find((each) => item?.contains(each)) ?? named.find((each) => !each.closest("[data-item]"));
  if (!target) return false;
  target.focus();
  // One stray key must not approve anything, so that button only gets the focus.
  if (!target.matches("[data-confirm], [type=search]")) target.click();
  if (target.matches("summary.button")) target.parentElement.querySelector("textarea, select, input:not([type=hidden])")?.focus();
  return true;
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (isTyping || !useKeys.checked || event.ctrlKey || event.metaKey || event.altKey) return;
  const by = { j: 1, k: -1 }[event.key];
  if (by) move(by);
  if (by || press(event.key)) event.preventDefault();
});

follow(inbox ?? document.getElementById("live"));
