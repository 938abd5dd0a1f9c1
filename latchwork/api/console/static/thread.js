// The script of a thread's page. It keeps the conversation current while its last run is open.

const PAUSE = 2000;
// Each part's HTML as the server last sent it, so that an unchanged part is left alone.
const lastServed = new Map();

function replace(fresh) {
  if (!fresh || lastServed.get(fresh.id) === fresh.outerHTML) return;
  lastServed.set(fresh.id, fresh.outerHTML);
  document.getElementById(fresh.id)?.replaceWith(fresh);
}

async function update(source) {
  const response = await fetch(source, { redirect: "manual" });
  if (!response.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const isAtEnd = innerHeight + scrollY > document.body.scrollHeight - 80;
  const isTyping = Boolean(document.querySelector("textarea")?.value);
  replace(page.getElementById("conversation"));
  // Text that is being typed must not become the answer to a question that has only just come.
  if (!isTyping) replace(page.getElementById("addressee"));
  // The run's end can bring the form, or take it away.
  const [end, fresh] = [document, page].map((each) => each.getElementById("end"));
  if (!isTyping && end?.tagName !== fresh?.tagName) {
    end?.remove();
    if (fresh) document.querySelector("main").append(fresh);
  }
  if (isAtEnd) scrollTo(0, document.body.scrollHeight);
}

async function follow() {
  const source = document.getElementById("conversation").dataset.source;
  if (!source) return;
  if (!document.hidden) await update(source).catch(() => {});
  setTimeout(follow, PAUSE);
}

setTimeout(follow, PAUSE / 4);
