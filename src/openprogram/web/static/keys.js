// The keyboard.
"use strict";

let moving; // the timer of a request that the next key would make pointless

function enterInField(event) {
  const { target } = event;
  const isOneLine = target.matches("textarea[rows='1']") && !event.shiftKey && !event.isComposing;
  const isTrial = target.matches(".trial input");
  if (!(isOneLine || isTrial || event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  target.form.requestSubmit(target.form.querySelector(isTrial ? ".trial button" : "button"));
}

function back(target) {
  const menu = find(".menu[open]");
  const row = find("[data-row][aria-current]");
  menu?.removeAttribute("open");
  if (menu) menu.firstElementChild.focus();
  else if (row && target.closest(".details")) row.focus();
  else if (target.matches("input, textarea")) target.blur();
  else find(".chosen .close")?.click();
}

function move(from, step) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const next = rows[rows.indexOf(from ?? find("[data-row][aria-current]")) + step];
  next?.focus();
  clearTimeout(moving);
  if (next?.matches("[data-stay]")) moving = setTimeout(() => go(next.href).then(showSelection), 80);
}

async function openDetails(row) {
  clearTimeout(moving);
  if (row) await go(row.href);
  showSelection();
  find(".details")?.focus({ preventScroll: true });
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && target.form) return enterInField(event);
  if (key === "Escape") return back(target);
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, textarea, select")) return;
  const row = target.closest("[data-row]");
  const step = { j: 1, k: -1, ...(row && { ArrowDown: 1, ArrowUp: -1 }) }[key];
  if (step) move(row, step);
  else if (key === "d" || (key === "Enter" && row?.matches("[data-stay]"))) openDetails(row?.closest("[data-stay]"));
  else if (row && (key === "ArrowLeft" || key === "ArrowRight")) {
    row.parentNode.querySelector(`.fold[aria-expanded="${key === "ArrowLeft"}"]`)?.click();
  } else if (key === "/" && find("[type=search]")) find("[type=search]").focus();
  else return;
  event.preventDefault();
});
