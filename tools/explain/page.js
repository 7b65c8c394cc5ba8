// Shows the IR and the PTX from the page's data. All text goes in through textContent, never as markup.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const CONTEXT_LINES = 3;
const byId = (id) => document.getElementById(id);

function make(name, kind, ...content) {
  const element = document.createElement(name);
  element.className = kind;
  element.append(...content);
  return element;
}

function row(kind, number, text) {
  return make("div", `row ${kind}`, make("span", "number", String(number)), text);
}

function fill(pane, rows) {
  const fragment = document.createDocumentFragment();
  for (const each of rows) fragment.append(each);
  pane.replaceChildren(fragment);
  pane.scrollTo(0, 0);
}

function* irRows(step, whole) {
  const now = data.versions[step.version];
  function* range(kind, version, start, end) {
    for (let line = start; line < end; line++) {
      yield row(kind, kind === "removed" ? "" : line + 1, data.lines[version[line]]);
    }
  }
  if (!step.changes) {
    if (whole || step === data.steps[0]) yield* range("", now, 0, now.length);
    else yield row("gap", "", "This pass changed nothing.");
    return;
  }
  for (const [kind, oldStart, oldEnd, start, end] of step.changes) {
    if (kind !== "equal") {
      if (!whole) yield* range("removed", data.versions[step.version - 1], oldStart, oldEnd);
      yield* range("added", now, start, end);
    } else if (whole || end - start <= 2 * CONTEXT_LINES + 1) {
      yield* range("", now, start, end);
    } else {
      yield* range("", now, start, start + CONTEXT_LINES);
      yield row("gap", "", `${end - start - 2 * CONTEXT_LINES} lines without new or removed ops`);
      yield* range("", now, end - CONTEXT_LINES, end);
    }
  }
}

function setUpPasses() {
  let [current, whole] = [0, false];
  const buttons = data.steps.map((step, position) => {
    let [added, removed] = [0, 0];
    for (const [kind, oldStart, oldEnd, start, end] of step.changes ?? []) {
      if (kind !== "equal") [added, removed] = [added + end - start, removed + oldEnd - oldStart];
    }
    const button = make("button", step.changes || !position ? "" : "idle", make("span", "name", step.name));
    if (step.changes) button.append(make("span", "plus", `+${added}`), make("span", "minus", `−${removed}`));
    if (position) button.append(make("span", "time", `${step.ms.toFixed(1)} ms`));
    if (position && step.stage !== data.steps[position - 1].stage) {
      byId("pass-list").append(make("div", "stage", `to ${step.stage}`));
    }
    byId("pass-list").append(button);
    button.onclick = () => show(position, whole);
    return button;
  });
  function show(position, all) {
    [current, whole] = [position, all];
    buttons.forEach((button, each) => button.setAttribute("aria-pressed", each === current));
    byId("show-whole").setAttribute("aria-pressed", whole);
    byId("show-changes").setAttribute("aria-pressed", !whole);
    byId("pass-purpose").textContent = data.steps[current].purpose;
    fill(byId("pass-code"), irRows(data.steps[current], whole));
  }
  byId("show-whole").onclick = () => show(current, true);
  byId("show-changes").onclick = () => show(current, false);
  byId("pass-list").onkeydown = (event) => {
    const next = buttons[current + ({ ArrowDown: 1, ArrowUp: -1 }[event.key] ?? NaN)];
    if (!next) return;
    event.preventDefault();
    next.focus();
    next.click();
  };
  show(0, false);
}

function setUpPtx() {
  const sourceRows = data.source.map((text, line) => row("", line + 1, text));
  const ptxRows = data.ptx.map(([text, origin]) => row("", origin || "", text));
  const from = (line) => ptxRows.filter((_, position) => data.ptx[position][1] === line);
  function mark(line, pane, first) {
    for (const each of document.querySelectorAll("#ptx .marked")) each.classList.remove("marked");
    for (const each of [sourceRows[line - 1], ...from(line)]) each?.classList.add("marked");
    if (first) pane.scrollTop = first.offsetTop - pane.clientHeight / 3;
  }
  const counts = new Map();
  data.ptx.forEach(([, origin], position) => {
    counts.set(origin, (counts.get(origin) ?? 0) + 1);
    if (origin) ptxRows[position].onclick = () => mark(origin, byId("source-code"), sourceRows[origin - 1]);
  });
  sourceRows.forEach((each, position) => {
    const line = position + 1;
    each.firstChild.after(make("span", "badge", String(counts.get(line) ?? "")));
    each.onclick = () => mark(line, byId("ptx-code"), from(line)[0]);
  });
  fill(byId("source-code"), sourceRows);
  fill(byId("ptx-code"), ptxRows);
}

setUpPasses();
setUpPtx();
