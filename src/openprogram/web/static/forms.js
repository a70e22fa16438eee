// Sends forms without leaving the page, shows beforehand what each would do, searches as you type, and copies.
"use strict";

const previewed = new WeakMap(); // for each preview, the request that it last made
let editing; // the timer of the next preview

const fieldsOf = (form, button) => new URLSearchParams(new FormData(form, button));

async function send(form, button = form.querySelector("button:enabled")) {
  form.querySelector(".notice")?.remove();
  button.setAttribute("aria-busy", "true");
  sending = true;
  newest++;
  try {
    const action = button.getAttribute("formaction") ?? form.getAttribute("action");
    const response = await fetch(action, { method: "POST", body: fieldsOf(form, button) });
    const next = response.redirected && addressAfter(form, new URL(response.url));
    if (response.redirected && !next) {
      return location.assign(response.url); // `sending` stays set, so no click gets in before the next page
    }
    if (response.ok) {
      form.reset();
      const menu = form.closest("details");
      if (menu?.contains(document.activeElement)) menu.firstElementChild.focus();
      menu?.removeAttribute("open");
    }
    if (next) await go(next);
    else await report(response, form);
  } catch {
    tell(plainNotice(SILENT), form);
  }
  sending = false;
  button.removeAttribute("aria-busy");
}

// Where to go without leaving the page, if anywhere. The run's own address means the tab that is open.
function addressAfter(form, target) {
  const run = find("#run-tabs")?.dataset.run;
  if (target.pathname === run) return "inPlace" in form.dataset ? location.href : location.pathname + target.search;
  return target.pathname === location.pathname || target.pathname.startsWith(`${run}/`) ? target.href : null;
}

async function report(response, form) {
  const cause = response.status === 403 ? RESTARTED : `Error ${response.status}`;
  const notice = (await parse(response)).querySelector(".notice") ?? plainNotice(cause);
  await load(location.href);
  tell(notice, response.ok ? find("#notices") : (form.querySelector(".body") ?? form));
}

function plainNotice(text, tone = "bad") {
  const notice = Object.assign(document.createElement("div"), { className: `notice ${tone}`, textContent: text });
  notice.role = tone === "bad" ? "alert" : "status";
  return notice;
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

// A preview reads all the run's records, so it is asked for only while it can be seen, and when its form has changed.
function showPreviews() {
  for (const box of document.querySelectorAll("[data-preview]")) {
    const body = fieldsOf(box.closest("form"));
    for (const answer of box.closest("form").querySelectorAll(".question textarea")) body.delete(answer.name);
    const request = `${box.dataset.preview} ${body}`;
    if (box.closest("details:not([open])") || previewed.get(box) === request) continue;
    previewed.set(box, request);
    box.firstElementChild.textContent = "Working out what this would do…";
    fetch(box.dataset.preview, { method: "POST", body })
      .then(parse)
      .then((page) => [...page.querySelectorAll(".notice p")])
      .catch(() => [SILENT])
      .then((lines) => previewed.get(box) === request && box.firstElementChild.replaceChildren(...lines));
  }
}

function search(form) {
  go(`${form.getAttribute("action")}?${fieldsOf(form)}`);
}

async function copy(address) {
  try {
    const response = await fetch(address);
    if (!response.ok) throw new Error(response.statusText);
    const text = await response.text();
    await navigator.clipboard.writeText(text);
    tell(plainNotice(`Copied all ${text.length.toLocaleString("en")} characters`, "good"), find("#notices"));
  } catch {
    tell(plainNotice("Nothing was copied. Try Download instead."), find("#notices"));
  }
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "search") search(event.target);
  else if (!sending) send(event.target, event.submitter ?? undefined);
});

document.addEventListener("input", ({ target }) => {
  const echo = target.form?.querySelector(`[data-echo="${CSS.escape(target.name)}"]`);
  if (echo) echo.textContent = target.value.trim();
  clearTimeout(editing);
  editing = target.type === "search" ? setTimeout(search, 200, target.form) : setTimeout(showPreviews, 200);
});

document.addEventListener("click", ({ target }) => target.dataset.copy && copy(target.dataset.copy));
document.addEventListener("toggle", showPreviews, true);
document.addEventListener("updated", () => setTimeout(showPreviews, 200)); // by then the selection may have moved on
addEventListener("pageshow", ({ persisted }) => persisted && location.reload()); // its forms may be spent
showPreviews();
