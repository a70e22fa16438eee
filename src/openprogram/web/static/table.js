// The table of items: moving among its cells, and correcting one where it stands.
"use strict";

(() => {
  const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0], k: [-1, 0], j: [1, 0] };
  const INPUTS = { integer: "number", decimal: "number", datetime: "datetime-local" }; // the others have their kind's name
  const PAGES = { PageDown: 1, PageUp: -1 };
  const unsaved = []; // the corrections that the run has not taken in yet, oldest first
  let saving = null; // the promise that they are being sent by
  let selecting; // the timer of a request that the next key would make pointless
  let held = null; // the keys that were pressed while the cell that they are meant for was loading
  let hadFocus = false; // whether the focus was last in a cell
  let wasOnCell = false; // whether the last click was
  let centred; // the mark that its source was last scrolled to

  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const selected = () => find("[data-cell][aria-current]");
  const editor = () => find("#cell-editor");
  const make = (name, properties) => Object.assign(document.createElement(name), properties);
  const isAt = (change, cell) => change.key === cell.closest("tbody").dataset.key && change.cell === cell.dataset.cell;
  const cellOf = (change) => all(`#of-${change.key} [data-cell]`).find((cell) => isAt(change, cell));
  const unsavedIn = (cell) => unsaved.findLast((change) => isAt(change, cell));
  const valueIn = (cell) => unsavedIn(cell)?.value ?? cell.dataset.value;
  const inColumnOf = (cell, row) => [...row.cells].findLast((each) => each.offsetLeft === cell.parentNode.offsetLeft);
  const say = (text) => find("#saved") && (find("#saved").textContent = text);

  // Selecting

  // Only the table and its panel are drawn anew, so that nothing above them comes and goes while a correction runs.
  async function draw() {
    const mine = ++newest;
    going += 1;
    try {
      const fresh = (await parse(await fetch(location.href))).querySelector("#checking");
      if (mine !== newest) return;
      if (!fresh) return await load(location.href);
      keepingSelectionInPlace(() => morph(find("#checking"), fresh));
      document.dispatchEvent(new Event("updated"));
    } catch {
      await load(location.href); // it says what is wrong
    } finally {
      going -= 1;
    }
  }

  function select(link) {
    for (const old of all("[data-cell][aria-current], [data-row][aria-current]")) {
      old.removeAttribute("aria-current");
      old.tabIndex = -1;
    }
    find("tbody.selected")?.classList.remove("selected");
    link.closest("tbody").classList.add("selected");
    for (const each of [link, link.closest("tbody").querySelector("[data-row]")]) each.ariaCurrent = "true";
    link.removeAttribute("tabindex");
    link.focus({ preventScroll: true });
    reveal(link);
    newest++;
    history.replaceState(null, "", link.href);
    find("#item-details")?.classList.add("stale");
    clearTimeout(selecting);
    selecting = setTimeout(() => draw().then(() => link.isConnected && link.ariaCurrent && reveal(link)), 40);
  }

  // For a cell that is not on this page yet.
  async function follow(address) {
    clearTimeout(selecting);
    history.replaceState(null, "", address);
    held = [];
    await draw();
    const link = selected() ?? find("[data-row][aria-current]");
    const keys = held;
    held = null;
    if (!link) return;
    history.replaceState(null, "", link.href);
    link.focus({ preventScroll: true });
    reveal(link);
    for (const key of keys) pressAgain(key);
  }

  function pressAgain(key) {
    const event = new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true });
    const isText = document.activeElement.dispatchEvent(event) && key.length === 1 && editor();
    if (isText && editor().dispatchEvent(new InputEvent("beforeinput", { data: key }))) {
      document.execCommand("insertText", false, key);
    }
  }

  // In a narrow window the panel lies over the rows.
  function reveal(link) {
    const side = find(".side");
    const isBeside = side && getComputedStyle(side).position === "sticky";
    if (isBeside) side.scrollIntoView({ block: "nearest" });
    link.scrollIntoView({ block: "nearest", inline: "nearest" });
    const covered = side && !isBeside ? link.getBoundingClientRect().bottom + 12 - side.getBoundingClientRect().top : 0;
    if (covered > 0) scrollBy(0, covered);
  }

  function move(from, [down, right]) {
    if (right) {
      const rows = all("tr", from.closest("tbody"));
      const own = all("[data-row], [data-cell]", from.closest("tr"));
      const next = own[own.indexOf(from) + right] ?? (right < 0 && rows[0].querySelector("[data-row]"));
      return next && next !== from && select(next);
    }
    const rows = all(".items tbody tr");
    const at = rows.indexOf(from.closest("tr"));
    const earlier = from.closest("tr").querySelector("[data-leads]");
    if (down < 0 && earlier) return follow(earlier.href);
    for (const row of down > 0 ? rows.slice(at + 1) : rows.slice(0, at).reverse()) {
      const cell = inColumnOf(from, row)?.querySelector("[data-cell]");
      if (cell) return select(cell);
      const rest = row.matches(".rest") && row.parentNode.contains(from) && row.querySelector("a");
      if (rest && /(^|\.)\d+(\.|$)/.test(from.dataset.cell)) return follow(rest.href);
    }
    const beyond = find(down > 0 ? "#row-after" : "#row-before");
    if (beyond) follow(`${beyond.href}&${new URLSearchParams({ cell: from.dataset.cell })}`);
  }

  function nextDoubt(step) {
    const from = selected() ?? find(".items [data-row][aria-current]");
    const doubts = all(".items [data-doubt]").filter((each) => !("cell" in each.dataset && unsavedIn(each)));
    if (step < 0) doubts.reverse();
    const side = step > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
    const next =
      doubts.find((each) => !from || from.compareDocumentPosition(each) & side) ??
      find(step > 0 ? "#doubt-after" : "#doubt-before") ??
      doubts[0];
    if (!next) say("No doubtful or unfounded cell is left");
    else if ("cell" in next.dataset) select(next);
    else follow(next.href);
  }

  // The source

  function centreMark() {
    const marks = all("[data-scrolls] .found");
    const image = find(".leaf img");
    const now = [location.search, image?.complete, image?.width, ...marks.map((mark) => mark.outerHTML)].join();
    if (now === centred) return;
    centred = now;
    if (image && !find(".leaf .found")) find(".leaf").scrollLeft = (image.width - find(".leaf").clientWidth) / 2;
    for (const mark of marks) {
      const box = mark.closest("[data-scrolls]");
      const [inner, outer] = [mark, box].map((each) => each.getBoundingClientRect());
      box.scrollTop += inner.top - outer.top - Math.max(0, box.clientHeight - inner.height) / 2;
      box.scrollLeft += inner.left - outer.left - Math.max(0, box.clientWidth - inner.width) / 2;
    }
  }

  function zoom() {
    document.body.classList.toggle("zoomed");
    centreMark();
  }

  // Correcting

  function fieldFor(cell) {
    const { kind, choices, blank } = cell.dataset;
    const value = valueIn(cell);
    if (choices) {
      const names = [...(blank === undefined ? [] : [""]), ...JSON.parse(choices)];
      const list = make("select");
      list.append(...names.map((name) => new Option(name || "(blank)", name, false, name === value)));
      return list;
    }
    if (kind === "text") return make("textarea", { value, rows: Math.min(8, value.split("\n").length) });
    const step = kind === "integer" || /:\d\d:\d\d$/.test(value) ? "1" : "any";
    const field = make("input", { type: INPUTS[kind] ?? kind, step, value, required: blank === undefined });
    if (field.type === "number") watchCommas(field);
    return field;
  }

  // A browser may drop a comma, and make 3090 of 30,90. One is harmless only if a decimal point comes of it or after it.
  function watchCommas(field) {
    let comma = "";
    field.addEventListener("beforeinput", ({ data }) => {
      if (data?.includes(",")) comma = /\..*,/.test(data.length > 1 ? data : field.value + data) ? "late" : "early";
      check();
    });
    field.addEventListener("input", () => {
      if (!field.value || (field.value.length === 1 && !field.validity.badInput)) comma = "";
      check();
    });
    function check() {
      const isUnclear = comma === "late" || (comma === "early" && !field.value.includes("."));
      field.setCustomValidity(isUnclear ? "Type the number again with a point and no comma, such as 1234.50" : "");
    }
  }

  function edit(cell) {
    if (!cell?.dataset.kind || editor()) return;
    const field = fieldFor(cell);
    const column = inColumnOf(cell, find(".items thead tr")).textContent;
    field.id = "cell-editor";
    field.ariaLabel = `${column} of ${cell.closest("tbody").querySelector("[data-row]").textContent}`;
    field.dataset.keep = "";
    field.dataset.began = field.value;
    cell.after(field);
    field.focus({ preventScroll: true });
    field.select?.();
    reveal(field);
  }

  // Says whether the field is closed. One that holds no value of its type stays.
  function close(saves, { takesFocus = true, isAnAnswer = false } = {}) {
    const field = editor();
    if (!field) return true;
    const cell = field.parentNode.querySelector("[data-cell]");
    const isEdited = field.value !== field.dataset.began || field.validity.badInput;
    if (saves && isEdited && !field.reportValidity()) return false;
    field.id = "";
    if (takesFocus) cell.focus({ preventScroll: true });
    field.remove();
    if (saves && isEdited) change(cell, "set", field.value);
    else if (isAnAnswer && "doubt" in cell.dataset && !unsavedIn(cell)) change(cell, "confirm");
    return true;
  }

  function change(cell, how, value = valueIn(cell)) {
    const last = unsavedIn(cell);
    const isCorrected = last ? last.how !== "undo" : "corrected" in cell.dataset;
    if (!cell.dataset.kind || (how !== "set" && isCorrected !== (how === "undo"))) return;
    const { key, item } = cell.closest("tbody").dataset;
    const { batch } = find("#checking").dataset;
    unsaved.push({ batch, item, key, cell: cell.dataset.cell, seen: valueIn(cell), value, how });
    showUnsaved();
    saving ??= save().finally(() => (saving = null));
  }

  function showUnsaved() {
    for (const change of unsaved.filter((each) => !each.isSent)) {
      const cell = cellOf(change);
      cell?.closest("td").classList.add("unsaved");
      if (change.how === "set") cell?.replaceChildren(make("span", { className: "value", textContent: change.value }));
    }
    if (unsaved.length) say(`Saving ${unsaved.length === 1 ? "1 correction" : `${unsaved.length} corrections`}…`);
  }

  // Those that wait are sent together. If that is refused, each is tried alone, so that only the bad one is lost.
  async function save() {
    const refusals = [];
    let alone = 0;
    going += 1;
    while (unsaved.length) {
      const places = unsaved.map((change) => `${change.key} ${change.cell}`);
      const repeated = places.findIndex((place, at) => places.indexOf(place) < at);
      const some = unsaved.slice(0, alone ? 1 : repeated < 0 ? unsaved.length : repeated);
      const refusal = await post(some);
      alone = refusal && some.length > 1 ? some.length : Math.max(0, alone - 1);
      if (refusal && some.length > 1) continue;
      if (refusal) refusals.push(some[0].how === "set" ? `${refusal}. You typed: ${some[0].value}` : refusal);
      if (refusal) tell(plainNotice(refusals.join("\n")), find("#notices"));
      await drawSaved(some);
    }
    going -= 1;
    say(refusals.length ? `${refusals.length} not saved` : "Saved");
  }

  // They count as unsaved until a table that was asked for after them is drawn, or the old values would show again.
  async function drawSaved(some) {
    for (const change of some) change.isSent = true;
    let asked;
    do {
      asked = newest + 1;
      await (unsaved.length === some.length ? load(location.href) : draw());
    } while (newest !== asked);
    unsaved.splice(0, some.length);
    showUnsaved();
  }

  async function post(changes) {
    const body = new URLSearchParams(changes.flatMap((change) => Object.entries(change)));
    try {
      const response = await fetch(find("#checking").dataset.correct, { method: "POST", body, redirect: "manual" });
      if (response.type === "opaqueredirect") return "";
      const cause = (await parse(response)).querySelector(".notice p")?.textContent.replace(/\.$/, "");
      return cause ?? (response.status === 403 ? RESTARTED : `Error ${response.status}`);
    } catch {
      return SILENT;
    }
  }

  // Keys and clicks

  const ACTIONS = {
    next: () => nextDoubt(1),
    previous: () => nextDoubt(-1),
    zoom,
    edit: () => edit(selected()),
    save: () => close(true, { isAnAnswer: true }),
    cancel: () => close(false),
    confirm: () => selected() && change(selected(), "confirm"),
    undo: () => selected() && change(selected(), "undo"),
  };

  function keyInField({ key, shiftKey, isComposing }) {
    if (isComposing) return null;
    if (key === "Escape") return () => close(false);
    if (key === "Enter" && !shiftKey) return () => close(true, { isAnAnswer: true });
    if (key === "Tab" && !editor().matches("[type^=date], [type=time]")) {
      return () => close(true) && move(document.activeElement, [0, shiftKey ? -1 : 1]);
    }
    return null;
  }

  function keyInTable({ key, target }) {
    const cell = target.closest("[data-cell]");
    const label = target.closest(".items [data-row]");
    const leaf = all("[data-leaf]").find((link) => link.dataset.leaf === key);
    if (leaf) return () => leaf.click();
    if (label && key === "ArrowRight") return () => move(label, STEPS[key]);
    if (!cell) return ACTIONS[{ n: "next", p: "previous", z: "zoom" }[key]];
    if (STEPS[key]) return () => move(cell, STEPS[key]);
    if (key === "Enter" || key === "F2") return () => edit(cell);
    if (key === "d") return () => find("#item-details")?.focus({ preventScroll: true });
    const source = find("#item-details .sources :is(.leaf, .text)");
    if (PAGES[key] && source) return () => source.scrollBy(0, PAGES[key] * 0.8 * source.clientHeight);
    const action = ACTIONS[{ n: "next", p: "previous", z: "zoom", y: "confirm", u: "undo" }[key]];
    if (!action && /^[^\s/[\]]$/u.test(key)) edit(cell); // the browser then types the key into the field
    return action;
  }

  function actionFor(event) {
    const { key, target } = event;
    if (target === editor()) return keyInField(event);
    if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, textarea, select")) return null;
    if (held) return () => held.push(key);
    if (key === "Escape" && target.closest("#item-details") && selected()) return () => selected().focus();
    return keyInTable(event);
  }

  function take(event, action) {
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }

  function clickAction({ target, detail }) {
    const cell = target.closest("td.cell")?.querySelector("[data-cell]");
    const leads = target.closest("[data-leads]");
    const name = target.closest("[data-do]")?.dataset.do;
    const choice = target.closest("[data-choose]");
    const waits = saving && target.closest("a[download], [data-copy]");
    if (detail === 2 && wasOnCell) return () => edit(selected()); // the first click may have moved the table
    wasOnCell = Boolean(cell);
    if (waits) return () => saving.then(() => waits.click());
    if (choice) return () => all(`[value=${choice.dataset.choose}]`, choice.form).forEach((each) => each.click());
    if (leads) return () => follow(leads.href);
    if (name === "save" || name === "cancel") return ACTIONS[name];
    if (name) return () => close(true) && (selected()?.focus({ preventScroll: true }), ACTIONS[name]());
    if (cell) return () => close(true) && (cell.ariaCurrent ? edit(cell) : select(cell));
    const label = !String(getSelection()) && target.closest(".items tbody")?.querySelector("[data-row]");
    return label && (() => close(true) && select(label));
  }

  addEventListener("keydown", (event) => find("#checking") && take(event, actionFor(event)), true);
  addEventListener(
    "click",
    (event) => {
      if (event.target.closest("#cell-editor")) return event.stopPropagation();
      if (!event.target.closest(".items, .editing") && event.detail !== 2) close(true, { takesFocus: false });
      if (!(event.ctrlKey || event.metaKey || event.shiftKey)) take(event, clickAction(event));
    },
    true,
  );
  // A click on a cell or on Save must reach it before the field that is open closes, and moves what is around it.
  addEventListener("mousedown", (event) => {
    const isBesideField = editor() && !event.target.closest("#cell-editor");
    if (isBesideField && event.target.closest("td.cell, .choices")) event.preventDefault();
  });
  document.addEventListener("focusin", ({ target }) => {
    hadFocus = target.matches("[data-cell], #cell-editor");
    if (editor() && target !== editor() && !target.closest(".editing")) close(true, { takesFocus: false });
  });
  document.addEventListener("updated", () => {
    showUnsaved();
    if (hadFocus && document.activeElement === document.body) (editor() ?? selected())?.focus({ preventScroll: true });
    centreMark();
  });
  document.addEventListener("load", centreMark, true);
  document.addEventListener("toggle", () => ((centred = null), centreMark()), true);
  addEventListener("beforeunload", (event) => unsaved.some((change) => !change.isSent) && event.preventDefault());

  if (selected()) {
    selected().focus({ preventScroll: true });
    reveal(selected());
  }
  centreMark();
})();
