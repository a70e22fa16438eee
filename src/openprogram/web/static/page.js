// Keeps a page up to date without disturbing the person at it. Every page works without scripts.
"use strict";

const find = (selector) => document.querySelector(selector);
const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const SILENT = "The page's server does not answer. Is it still running?";
const RESTARTED = "The page's server was restarted. Open the new address that it printed.";
const VERDICT_PIXELS = 260; // how far down its details a call's verdict may end
let newest = 0; // of the requests for a page; the answer to an older one is dropped
let going = 0; // the requests that the person is waiting for, which a refresh must not overtake
let sending = false;
let rested = 0; // milliseconds since the last refresh

// Elements that stay are never moved or replaced, so they keep their focus, selection, scroll and typed text.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return morphText(old, fresh.nodeValue);
  if (old.hasAttribute("data-keep") || wouldLoseSelection(old, fresh)) return;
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

// Setting a text anew would drop a selection in it, and adding to it does not.
function morphText(old, text) {
  if (text.startsWith(old.data)) old.appendData(text.slice(old.length));
  else old.data = text;
}

// A reply that grows may also be drawn anew, as when a `**` closes. That waits while some of it is selected.
function wouldLoseSelection(old, fresh) {
  const selection = getSelection();
  if (!old.hasAttribute("data-reply") || selection.isCollapsed || !selection.containsNode(old, true)) return false;
  return !onlyGrows(old, fresh);
}

function onlyGrows(old, fresh) {
  if (old.nodeName !== fresh?.nodeName) return false;
  if (old.nodeType === Node.TEXT_NODE) return fresh.data.startsWith(old.data);
  return [...old.childNodes].every((child, at) => onlyGrows(child, fresh.childNodes[at]));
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
    const focused = document.activeElement.closest("main") && document.activeElement;
    const wasAmongRows = focused?.closest(".split");
    keepingSelectionInPlace(() => morph(find("main"), page.querySelector("main")));
    keepTab();
    document.dispatchEvent(new Event("updated"));
    if (focused) rescueFocus(wasAmongRows);
    if (find(".line.marked") !== marked) showMarkedLine();
  } catch {
    find("#offline").textContent = `Out of date, and what was running may have ended: ${cause}`;
  }
}

// A control that has done its work may be gone. Tab then goes on from the selected row, or from the run's state.
function rescueFocus(wasAmongRows) {
  if (document.activeElement !== document.body && document.activeElement.checkVisibility()) return;
  const selected = find("[data-cell][aria-current]") ?? find("[data-row][aria-current]");
  const heir = (wasAmongRows && selected) || find("#state");
  heir?.focus({ preventScroll: true });
}

// A run's own address shows its calls until it has items. The address of the tab that is shown keeps that one.
function keepTab() {
  const tab = find("#run-tabs [aria-current]");
  if (tab && tab.pathname !== location.pathname) history.replaceState(null, "", tab.pathname + location.search);
}

// Rows and banners may appear above the selected row, and must not push it off the screen.
// But someone at the top of the page is watching the banners.
function keepingSelectionInPlace(change) {
  const row = find("[data-row][aria-current]");
  const top = scrollY ? row?.getBoundingClientRect().top : undefined;
  change();
  if (top >= 0 && top < innerHeight && row.isConnected && row.hasAttribute("aria-current")) {
    scrollBy(0, row.getBoundingClientRect().top - top);
  }
}

function showSelection() {
  const row = find(".graph [data-row][aria-current]");
  if (!row) return;
  const { top } = find(".details").getBoundingClientRect();
  const isHidden = top < 0 || top > innerHeight - VERDICT_PIXELS;
  const isBeside = getComputedStyle(find(".side")).position === "sticky";
  if (isHidden && isBeside) find(".details").scrollIntoView({ block: "nearest" });
  row.scrollIntoView({ block: "nearest" });
  const covered = row.getBoundingClientRect().bottom + 8 - find(".side").getBoundingClientRect().top;
  if (!isBeside && covered > 0) scrollBy(0, covered); // in a narrow window the details lie over the rows
}

async function go(address) {
  history.replaceState(null, "", address);
  going += 1;
  await load(address);
  going -= 1;
}

function showMarkedLine() {
  const line = find(".line.marked");
  const box = line?.closest(".code");
  if (box) box.scrollTop = line.offsetTop - line.offsetHeight * Math.floor(box.clientHeight / line.offsetHeight / 2);
}

async function refresh() {
  const seconds = Number(find("main").dataset.refresh);
  const began = performance.now();
  if (seconds && !document.hidden && !sending && !going && rested >= seconds * 1000) {
    await load(location.href);
    rested = -3 * (performance.now() - began); // a heavy page is asked for less often
  }
  rested += 250;
  setTimeout(refresh, 250);
}

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = sending || menu.contains(event.target);
  const link = event.target.closest("a[data-stay]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.href).then(() => link.matches("[data-row]") && showSelection());
});

showMarkedLine();
keepTab();
if (find(".side.chosen") || !find("form.banner")) showSelection(); // a question comes before its call
refresh();
