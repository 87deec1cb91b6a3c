"use strict";
// The server renders and escapes everything. This asks it again and again, and
// changes only the nodes that differ, so that focus, selection and open rows stay.
const period = 2000, patience = 5000, timeout = 30000, typingPause = 120; // in milliseconds
const live = document.getElementById("live");
const contact = document.getElementById("contact");
const filter = document.getElementById("filter");
const signIn = document.getElementById("sign-in");

// Every link would inherit a token in the page's address. The browser remembers the token, so load the page without it.
const address = new URL(document.URL);
if (address.username || address.password) {
  address.username = address.password = "";
  location.replace(address);
}

let timer, request;
// While a new search has not been shown, the server says which rows are open.
let isNewSearch = false;

const keyOf = (node) => node.id || node.dataset?.key;

function patch(node, next) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== next.nodeValue) node.nodeValue = next.nodeValue;
    return;
  }
  if (node === filter || node.isEqualNode(next)) return;
  for (const name of new Set([...node.getAttributeNames(), ...next.getAttributeNames()])) {
    if (name === "open" && !isNewSearch) continue;
    const value = next.getAttribute(name);
    if (value === null) node.removeAttribute(name);
    else if (value !== node.getAttribute(name)) node.setAttribute(name, value);
  }
  patchChildren(node, next);
}

// Children are paired by their keys, and else by their order among those of their kind.
function patchChildren(parent, next) {
  const kindOf = (node) => node.nodeName + " " + (keyOf(node) ?? "");
  const unpaired = new Map();
  for (const child of [...parent.childNodes].reverse()) {
    if (!unpaired.has(kindOf(child))) unpaired.set(kindOf(child), []);
    unpaired.get(kindOf(child)).push(child);
  }
  const wanted = [...next.childNodes].map((child) => {
    const own = unpaired.get(kindOf(child))?.pop();
    if (own) patch(own, child);
    return own ?? child;
  });
  for (const child of [...unpaired.values()].flat()) child.remove();

  let place = parent.firstChild;
  for (const child of wanted) {
    // Moving a node takes the focus from it, so the others move around that one.
    if (child === place || child.contains(document.activeElement)) place = child.nextSibling;
    else parent.insertBefore(child, place);
  }
}

const lost = (why) => `Lost contact with registrar: ${why}.`;
const silent = lost("it does not answer"), tokenRefused = "The admin token has changed.";

// showContact takes why the page is not up to date, or nothing.
function showContact(trouble) {
  document.body.classList.toggle("lost", Boolean(trouble));
  contact.hidden = !trouble;
  signIn.hidden = trouble !== tokenRefused;
  const readiness = document.getElementById("readiness");
  if (trouble) {
    const text = `${trouble} This is how things stood at ${live.dataset.time}.`, message = contact.firstChild;
    if (message.textContent !== text) message.textContent = text; // or a screen reader repeats it
    Object.assign(readiness, { className: "badge", textContent: "unknown" });
  }
  document.title = `${readiness.textContent} · ${live.dataset.subject}`;
}

async function fetchLive(signal) {
  const query = new URLSearchParams(location.search);
  query.set("live", "");
  if (!isNewSearch) for (const row of live.querySelectorAll(".service[open]")) query.append("open", row.dataset.key);
  // The page's own address may hold a password, which fetch refuses.
  const response = await fetch(`${location.origin}${location.pathname}?${query}`, { signal });
  if (response.status === 401) return { trouble: tokenRefused };
  if (!response.ok) return { trouble: lost(`it answers with status ${response.status}`) };
  const parsed = document.createElement("template");
  parsed.innerHTML = await response.text();
  const next = parsed.content.getElementById("live");
  return next?.querySelector("footer") ? { next } : { trouble: lost("the answer is not its page") };
}

async function refresh() {
  pause();
  const own = (request = new AbortController());
  // A slow answer is reported and still waited for, or a busy node would never be shown.
  const deadlines = [setTimeout(() => showContact(silent), patience), setTimeout(() => own.abort(), timeout)];
  const { next, trouble } = await fetchLive(own.signal).catch(() => ({ trouble: silent }));
  deadlines.forEach((deadline) => clearTimeout(deadline));
  if (own !== request) return;
  if (next) {
    patch(live, next);
    isNewSearch = false;
  }
  showContact(trouble);
  if (!document.hidden) timer = setTimeout(refresh, period);
}

function pause() {
  clearTimeout(timer);
  request?.abort();
  request = undefined;
}

function search(delay) {
  pause();
  isNewSearch = true;
  timer = setTimeout(() => {
    const fields = new URLSearchParams(new FormData(filter.form)); // hidden ones say what is being searched
    if (!filter.value) fields.delete("q");
    const query = fields.size ? "?" + fields : "";
    history.replaceState(null, "", new URL(location.pathname + query, document.URL));
    refresh();
  }, delay);
}

signIn.addEventListener("click", () => location.reload()); // the browser then asks for the token
filter.addEventListener("input", () => search(typingPause));
filter.form.addEventListener("submit", (event) => {
  event.preventDefault();
  search(0);
});
live.addEventListener("toggle", ({ target }) => {
  if (target.open && target.querySelector(".unloaded") && !isNewSearch) refresh();
}, true);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filter || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  filter.focus();
  filter.select();
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh();
});
timer = setTimeout(refresh, period);
