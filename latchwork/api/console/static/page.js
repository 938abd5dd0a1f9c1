// The script of every page. It shows relative times, keeps the inbox's count current and prevents
// double submissions. All forms and links work without it.

import "./drafts.js";

const HOUR = 3600;
// For each unit: its length, and the shortest time that is shown in it, both in seconds.
const UNITS = { day: [24 * HOUR, 48 * HOUR], hour: [HOUR, 2 * HOUR], minute: [60, 60] };
const relative = new Intl.RelativeTimeFormat("en");

export function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const seconds = (new Date(time.dateTime) - Date.now()) / 1000;
    const found = Object.entries(UNITS).find(([, [, from]]) => Math.abs(seconds) >= from);
    const text = found
      ? relative.format(Math.round(seconds / found[1][0]), found[0])
      : time.closest(".deadline, .ahead") ? "within a minute" : "just now";
    if (time.textContent !== text) time.textContent = text;
    time.classList.toggle("soon", seconds < HOUR);
  }
}

// Fetches something in the background. If that fails, it returns null, and the page says that it
// may be out of date.
export async function fetchQuietly(address) {
  const response = await fetch(address, { redirect: "manual" }).catch(() => null);
  const isSignedOut = response?.type === "opaqueredirect";
  document.getElementById("signed-out").hidden = !isSignedOut;
  document.getElementById("offline").hidden = isSignedOut || Boolean(response?.ok);
  return response?.ok ? response.text().catch(() => null) : null;
}

async function countWaiting() {
  const count = document.getElementById("waiting");
  if (!count || document.hidden) return;
  const answer = await fetchQuietly(count.dataset.source);
  if (answer !== null) count.textContent = JSON.parse(answer) || "";
}

function catchUp() {
  showTimes();
  countWaiting();
}

showTimes();
setInterval(catchUp, 10_000);
document.addEventListener("visibilitychange", catchUp);

// A page that shows a new key answers a form. Reloading it must not send that form again.
const result = document.querySelector("[data-address]");
if (result) history.replaceState(null, "", result.dataset.address);

// A form is marked as busy once it is sent, so that a double click does not send it twice.
document.addEventListener("submit", (event) => {
  if (event.target.ariaBusy) event.preventDefault();
  else if (event.target.method === "post") event.target.ariaBusy = "true";
});
window.addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
