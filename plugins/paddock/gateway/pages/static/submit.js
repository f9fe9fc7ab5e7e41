// Preview the prompt, and show faults beside their fields, while the form is being filled in.
import { fillIn, recall, remember, valuesOf } from "./memory.js";
import { askPage } from "./requests.js";

const form = document.getElementById("request");
const preview = document.getElementById("preview");
// Each form has its own draft: the plain one, and each submission's Resubmit.
const DRAFT = `submit/${form.elements.from.value}`;
let timer, pending, isSent;

async function refresh() {
  clearTimeout(timer);
  pending?.abort();
  const { signal } = (pending = new AbortController());
  const body = new URLSearchParams(new FormData(form));
  preview.ariaBusy = "true";
  try {
    const page = await askPage("/submit/preview", { method: "POST", body, signal });
    for (const part of [preview, ...form.querySelectorAll(".error, #form-error")]) {
      part.replaceChildren(...page.getElementById(part.id).childNodes);
    }
    for (const field of form.querySelectorAll(".field [name]")) {
      field.ariaInvalid = page.getElementById(field.id).ariaInvalid;
    }
  } catch (error) {
    if (signal.aborted) return;
    preview.textContent = error.message;
  }
  preview.ariaBusy = null;
}

function hasSource() {
  return ["model_repo", "endpoint", "blend"].some((name) => form.elements[name].value);
}

// A draft that became a submission comes back only with Back. A form that the gateway has
// returned holds all that was typed already.
function restoreDraft() {
  const [draft, blank] = [recall(DRAFT), JSON.stringify(valuesOf(form))];
  const isReturn = performance.getEntriesByType("navigation")[0].type !== "navigate";
  if (!draft || "returned" in form.dataset || (recall("submitted") === DRAFT && !isReturn)) return;
  fillIn(form, draft);
  document.getElementById("restored").hidden = JSON.stringify(valuesOf(form)) === blank;
}

function saveDraft() {
  remember(DRAFT, valuesOf(form));
  remember("sent", DRAFT);
  if (recall("submitted") === DRAFT) remember("submitted", null);
}

// A mark may be of a field that has been corrected since, so the gateway is asked again first.
async function submitUnlessWrong() {
  await refresh();
  const wrong = form.querySelector("[aria-invalid=true]");
  document.getElementById("anyway").hidden = wrong?.name !== "model_repo";
  if (wrong) wrong.focus();
  else form.requestSubmit();
}

function refreshSoon(event) {
  // A repo is looked up on the Hub, so that waits until its name is complete.
  const isLookedUp = ["model_repo", "revision", "subfolder"].includes(event.target.name);
  if (event.type !== (isLookedUp ? "change" : "input") || !hasSource()) return;
  clearTimeout(timer);
  timer = setTimeout(refresh, 400);
}

restoreDraft();
document.getElementById("discard").addEventListener("click", () => {
  remember(DRAFT, null);
  location.replace(location.href);
});
document.getElementById("sample").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.matches("input")) return;
  event.preventDefault();
  refresh();
});
form.addEventListener("input", saveDraft);
form.addEventListener("input", refreshSoon);
form.addEventListener("change", refreshSoon);
form.addEventListener("submit", (event) => {
  const isPreview = event.submitter?.id === "refresh";
  // A double click must not make two versions.
  const isMarked = event.submitter?.id !== "anyway" && form.querySelector("[aria-invalid=true]");
  if (isPreview || isSent || isMarked) event.preventDefault();
  if (isPreview) return refresh();
  if (isMarked) return submitUnlessWrong();
  clearTimeout(timer);
  saveDraft();
  isSent = true;
});
addEventListener("pageshow", () => (isSent = false));

const wrong = form.querySelector("[aria-invalid]");
wrong?.focus();
if (!wrong && !form.querySelector("#form-error").textContent) {
  if (hasSource()) refresh();
  else form.elements.model_repo.focus();
}
