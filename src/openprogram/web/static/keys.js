// The keyboard.
"use strict";

let moving; // the timer of a request that the next key would make pointless

function enterInField(event) {
  const { target } = event;
  const isOneLine = target.matches("textarea[rows='1']") && !event.shiftKey && !event.isComposing;
  if (target.matches("button")) return;
  const isTrial = target.matches(".trial input");
  if (!(isOneLine || isTrial || event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  const button = target.form.querySelector(isTrial ? ".trial button" : "button");
  if (!button?.disabled) target.form.requestSubmit(button);
}

function clearSearch(event) {
  event.preventDefault();
  if (!event.target.value) return;
  event.target.value = "";
  event.target.dispatchEvent(new Event("input", { bubbles: true }));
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
  row ??= find("[data-row][data-stay][aria-current]");
  if (row) await go(row.href);
  showSelection();
  if (!find(".details")) find("#source")?.scrollIntoView({ block: "nearest" }); // plain code raised the error
  find(".details")?.focus({ preventScroll: true });
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && target.form) return enterInField(event);
  if (key === "Escape" && target.type === "search") clearSearch(event);
  if (key === "Escape") return back(target);
  const leavesSearch = key === "ArrowDown" && target.type === "search";
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input, textarea, select") && !leavesSearch) return;
  const row = target.closest("[data-row]");
  const step = { j: 1, k: -1, ...(row && { ArrowDown: 1, ArrowUp: -1 }) }[key];
  if (leavesSearch) find("[data-row]")?.focus();
  else if (step) move(row, step);
  else if (key === "d" || (key === "Enter" && row?.matches("[data-stay]"))) openDetails(row?.closest("[data-stay]"));
  else if (row && (key === "ArrowLeft" || key === "ArrowRight")) {
    row.parentNode.querySelector(`.fold[aria-expanded="${key === "ArrowLeft"}"]`)?.click();
  } else if (key === "/" && find("[type=search]")) find("[type=search]").focus();
  else return;
  event.preventDefault();
});
