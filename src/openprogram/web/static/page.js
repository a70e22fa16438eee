// Keeps a page up to date, and sends its forms, without disturbing the person at it. Every page works without this.
"use strict";

const find = (selector) => document.querySelector(selector);
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const SILENT = "openprogram ui does not answer. Is it still running?";
const RESTARTED = "openprogram ui was restarted. Open the new address that it printed.";
let newest = 0; // of the requests for a page; the answer to an older one is dropped
let sending = false;
let rested = 0; // milliseconds since the last refresh
let typing; // the timer of a request that the next key would make pointless

// Elements that stay are never moved or replaced, so they keep their focus, selection, scroll and typed text.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const had = keyed(old);
  const wanted = keyed(fresh);
  for (const [key, child] of had) if (!wanted.has(key) && !child.hasAttribute?.("data-keep")) child.remove();
  let cursor = old.firstChild;
  for (const [key, child] of wanted) {
    const match = had.get(key);
    if (match === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(match ?? child, cursor);
    if (match) morph(match, child);
  }
}

// Text is known by the element that it follows.
function keyed(parent) {
  const children = new Map();
  const seen = new Map();
  let key = "";
  for (const child of parent.childNodes) {
    const kind = child.getAttribute
      ? (child.getAttribute("id") ?? `${child.nodeName}.${child.classList[0]}.${child.getAttribute("name")}`)
      : `after ${key}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    children.set((key = `${kind} ${seen.get(kind)}`), child);
  }
  return children;
}

async function load(address) {
  const mine = ++newest;
  let cause = SILENT;
  try {
    const response = await fetch(address);
    const page = await parse(response);
    cause = response.status === 403 ? RESTARTED : (page.querySelector(".notice p")?.textContent ?? cause);
    if (!page.querySelector("main") || response.status >= 500) throw new Error(response.statusText);
    find("#offline").textContent = "";
    if (mine !== newest) return;
    document.title = page.title;
    const marked = find(".line.marked");
    morph(find("main"), page.querySelector("main"));
    if (find(".line.marked") !== marked) showMarkedLine();
  } catch {
    find("#offline").textContent = `Out of date: ${cause}`;
  }
}

function go(address) {
  history.replaceState(null, "", address);
  return load(address);
}

function showMarkedLine() {
  const line = find(".line.marked");
  const box = line?.closest(".code");
  if (box) box.scrollTop = line.offsetTop - line.offsetHeight * Math.floor(box.clientHeight / line.offsetHeight / 2);
}

async function refresh() {
  const seconds = Number(find("main").dataset.refresh);
  const began = performance.now();
  if (seconds && !document.hidden && !sending && rested >= seconds * 1000) {
    await load(location.href);
    rested = -3 * (performance.now() - began); // a heavy page is asked for less often
  }
  rested += 250;
  setTimeout(refresh, 250);
}

async function send(form) {
  const button = form.querySelector("button");
  form.querySelector(".notice")?.remove();
  button.setAttribute("aria-busy", "true");
  sending = true;
  newest++;
  try {
    const address = form.getAttribute("action");
    const response = await fetch(address, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    if (response.redirected) return location.assign(response.url);
    const cause = response.status === 403 ? RESTARTED : `Error ${response.status}`;
    const notice = (await parse(response)).querySelector(".notice") ?? plainNotice(cause);
    if (response.ok) form.closest("details")?.removeAttribute("open");
    await load(location.href);
    tell(notice, response.ok ? find("#notices") : (form.querySelector(".body") ?? form));
  } catch {
    tell(plainNotice(SILENT), form);
  } finally {
    sending = false;
    button.removeAttribute("aria-busy");
  }
}

function plainNotice(text) {
  return Object.assign(document.createElement("div"), { className: "notice bad", role: "alert", textContent: text });
}

function tell(notice, place) {
  notice.dataset.keep = "";
  if (place.id === "notices" || place.id === "cancel" || !place.isConnected) {
    const close = Object.assign(document.createElement("button"), { className: "close", textContent: "×" });
    close.ariaLabel = "Dismiss";
    close.addEventListener("click", () => notice.remove());
    notice.append(close);
    find("#notices").replaceChildren(notice);
  } else {
    place.append(notice);
    notice.scrollIntoView({ block: "nearest" });
  }
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "search") search(event.target);
  else if (!sending) send(event.target);
});

function search(form) {
  go(`${form.getAttribute("action")}?${new URLSearchParams(new FormData(form))}`);
}

document.addEventListener("input", ({ target }) => {
  const echo = target.form?.querySelector(`[data-echo="${CSS.escape(target.name)}"]`);
  if (echo) echo.textContent = target.value.trim();
  if (target.type !== "search") return;
  clearTimeout(typing);
  typing = setTimeout(search, 200, target.form);
});

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = sending || menu.contains(event.target);
  const link = event.target.closest("a[data-stay]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  // In a narrow window the call's details would cover its row.
  go(link.href).then(() => link.matches(".pick") && link.scrollIntoView({ block: "nearest" }));
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) return target.form?.requestSubmit();
  if (key === "Escape") {
    const menu = find(".menu[open]");
    menu?.removeAttribute("open");
    if (menu) menu.firstElementChild.focus();
    else if (target.matches("input, textarea")) target.blur();
    else find(".chosen .close")?.click();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, textarea, select")) return;
  const onRow = target.matches("[data-row]");
  const step = { j: 1, k: -1, ...(onRow && { ArrowDown: 1, ArrowUp: -1 }) }[key];
  if (step) {
    const rows = [...document.querySelectorAll("[data-row]")];
    const next = rows[rows.indexOf(onRow ? target : find("[data-row][aria-current]")) + step];
    next?.focus();
    if (next?.matches("[data-stay]")) {
      clearTimeout(typing);
      typing = setTimeout(go, 80, next.href);
    }
  } else if (onRow && (key === "ArrowLeft" || key === "ArrowRight")) {
    target.parentNode.querySelector(`.fold[aria-expanded="${key === "ArrowLeft"}"]`)?.click();
  } else if (key === "/" && find("[type=search]")) {
    find("[type=search]").focus();
  } else return;
  event.preventDefault();
});

showMarkedLine();
refresh();
