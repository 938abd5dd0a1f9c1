// Keeps what a person types in any form until the server has accepted it, so that it survives a
// reload, an error and signing in again. If a draft's form has gone, as when someone else has
// decided first, the text is shown instead. Drafts stay in this tab, and signing out deletes them.

const main = document.getElementById("main");
const { root, viewer } = document.body.dataset;
// The server sent this page in answer to a form, which it shows with everything that was entered.
const isReturned = "returned" in document.body.dataset;

// Reads and writes this viewer's value of a name. A browser may have storage turned off.
export function stored(name, value) {
  const key = `latchwork ${root} ${viewer} ${name}`;
  try {
    if (value !== undefined) sessionStorage.setItem(key, JSON.stringify(value));
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}

// Each draft by its form's key. It has the `pages` on which it belongs, the `rows` of the form's
// lists, and the label and value of each field that was `typed` in.
const drafts = stored("drafts") ?? {};
const save = () => stored("drafts", drafts);

const pathOf = (form) => new URL(form.getAttribute("action"), location).pathname;
const keyOf = (form) => `${pathOf(form)}#${form.id}`;
const postedForms = () => [...main.querySelectorAll("form[method=post]")];
const isTick = (input) => ["checkbox", "radio"].includes(input.type);
const rowsOf = (form) =>
  Object.fromEntries([...form.querySelectorAll("[data-rows]")].map((it) => [it.name, it.value]));

function remember({ target: input }) {
  const form = input.form;
  if (!viewer || form?.method !== "post" || !input.name) return;
  if (["password", "file", "hidden"].includes(input.type)) return;
  const draft = draftOf(form);
  const label = (input.ariaLabel ?? input.labels[0]?.querySelector("span")?.firstChild?.textContent)?.trim();
  const value = isTick(input) && !input.checked ? null : input.value;
  draft.typed[input.name] = { label: isTick(input) ? null : (label ?? input.name), value };
  if (!isReturned && !isTick(input) && value === input.defaultValue) delete draft.typed[input.name];
  if (!Object.keys(draft.typed).length) delete drafts[keyOf(form)];
  save();
}

function draftOf(form) {
  // A form posts to its page's path plus one segment.
  const pages = [location.pathname, pathOf(form), pathOf(form).replace(/\/[^/]*$/, "")];
  const draft = (drafts[keyOf(form)] ??= { pages, typed: {} });
  draft.rows = rowsOf(form);
  return draft;
}

const restored = new WeakSet();

function restore(form, draft) {
  if (isReturned && pathOf(form) === location.pathname) {
    for (const name in draft.typed) if (!form.elements[name]) delete draft.typed[name];
    draft.rows = rowsOf(form);
    return save();
  }
  if (JSON.stringify(draft.rows) !== JSON.stringify(rowsOf(form))) return redraw(form, draft);
  for (const input of form.elements) {
    if (!Object.hasOwn(draft.typed, input.name)) continue;
    const { value } = draft.typed[input.name];
    if (isTick(input)) input.checked = input.value === value;
    else input.value = value;
    for (let fold = input; (fold = fold.parentElement.closest("details")); ) fold.open = true;
  }
}

// Has the server draw a form with the draft's rows. With `rows`, it acts on nothing.
function redraw(form, draft) {
  const typed = Object.entries(draft.typed).map(([name, { value }]) => [name, value]);
  for (const [name, value] of [...Object.entries(draft.rows), ...typed, ["rows", ""]]) {
    if (value === null) continue;
    form.append(Object.assign(document.createElement("input"), { type: "hidden", name, value }));
  }
  form.submit();
}

const notices = new Map();

function showUnsent(key, draft) {
  const add = (parent, tag, properties) =>
    parent.appendChild(Object.assign(document.createElement(tag), properties));
  const texts = Object.values(draft.typed).filter(({ label, value }) => label && value?.trim());
  // The server may have shown the text itself.
  const isShown = ({ value }) =>
    [...main.querySelectorAll(".notice.text")].some((it) => it.textContent.includes(value));
  if (texts.every(isShown)) return forget(key);
  const notice = Object.assign(document.createElement("section"), { className: "notice warn stack tight" });
  notice.ariaLabel = "Not sent";
  add(notice, "strong", { textContent: "What you typed was not sent, and its form is no longer on this page." });
  for (const { label, value } of texts) add(notice, "p", { className: "text", textContent: `${label}: ${value}` });
  add(add(notice, "p"), "button", { className: "small", textContent: "Discard it", onclick: () => forget(key) });
  notices.set(key, notice);
  main.prepend(notice);
}

function forget(key) {
  delete drafts[key];
  notices.get(key)?.remove();
  save();
}

function placeDrafts() {
  const forms = new Map(postedForms().map((form) => [keyOf(form), form]));
  for (const [key, draft] of Object.entries(drafts)) {
    const form = forms.get(key);
    if (!form && !notices.has(key) && draft.pages.includes(location.pathname)) showUnsent(key, draft);
    if (!form || restored.has(form)) continue;
    restored.add(form);
    notices.get(key)?.remove();
    notices.delete(key);
    restore(form, draft);
  }
}

if (viewer) {
  if (document.cookie.includes("latchwork_accepted=")) {
    document.cookie = `latchwork_accepted=; max-age=0; path=${root}`;
    forget(stored("sent"));
  }
  placeDrafts();
  new MutationObserver(placeDrafts).observe(main, { childList: true, subtree: true });
  main.addEventListener("input", (event) => {
    if (event.target.form) restored.add(event.target.form);
    remember(event);
  });
  document.addEventListener("submit", ({ target: form }) => {
    if (form.method !== "post") return;
    stored("sent", keyOf(form));
    if (form.matches(".viewer")) Object.keys(drafts).forEach(forget); // The viewer signs out.
  });
}
