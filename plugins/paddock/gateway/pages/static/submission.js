// Keep the page fresh: ask for it again, swap the parts that have changed, and add to the log.
import { recall, remember } from "./memory.js";
import { askPage } from "./requests.js";

const CONTROLS = "a, button, summary, [tabindex]";
const log = document.getElementById("log");
const stale = document.getElementById("stale");
const shown = new Map([...document.querySelectorAll("[data-live]")].map((p) => [p.id, p.outerHTML]));

function swap(fresh) {
  const old = document.getElementById(fresh.id);
  // A selection holds a report still, and never what says how the model is doing.
  const isSelected = !getSelection().isCollapsed && getSelection().containsNode(old, true);
  const isBeingRead = isSelected && !["summary", "trouble", "stages"].includes(fresh.id);
  if (shown.get(fresh.id) === fresh.outerHTML || isBeingRead) return;
  shown.set(fresh.id, fresh.outerHTML);
  const focused = old.contains(document.activeElement) && document.activeElement.textContent;
  const open = [...old.querySelectorAll("details[open]")].map((details) => details.id);
  old.replaceWith(fresh);
  for (const id of open) document.getElementById(id)?.setAttribute("open", "");
  const controls = [...fresh.querySelectorAll(CONTROLS)];
  controls.find((control) => control.textContent === focused)?.focus({ preventScroll: true });
}

function extendLog(lines) {
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  log.append(...lines);
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

async function refresh() {
  const after = log?.lastElementChild?.dataset.line ?? 0;
  try {
    const page = await askPage(`${location.pathname}?after=${after}`);
    page.querySelectorAll("[data-live]").forEach(swap);
    if (log) extendLog(page.querySelectorAll("[data-line]"));
    stale.hidden = true;
  } catch (error) {
    stale.textContent = `This page may be out of date. ${error.message}`;
    stale.hidden = false;
  }
}

if (document.referrer.startsWith(`${location.origin}/submit`)) remember("submitted", recall("sent"));
if (log) log.scrollTop = log.scrollHeight;
for (;;) {
  const seconds = document.querySelector("[data-busy]") ? 1 : 5;
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  if (!document.hidden) await refresh();
}
