// What the chat, the battle and the comparison share. Text from people and models is only ever
// set as text.
import { fillIn, recall, remember, valuesOf } from "./memory.js";
import { ask as get } from "./requests.js";

export const problem = document.getElementById("problem");
const [thread, composer, scene, message, send, stop] = ["thread", "composer", "scene", "message", "send", "stop"]
  .map((id) => document.getElementById(id));
const CUT = "This was too long for the model, which did not see all of it.";
const THINKING = "The model reached max_output_tokens while it was still thinking.";

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text, dir: "auto" });
}

function show(part) {
  thread.append(part);
  part.scrollIntoView({ block: "nearest" });
  return part;
}

export function fill(part, reply) {
  part.textContent = reply || "(an empty reply)";
  part.classList.toggle("muted", !reply);
}

export async function sayIfWaking(models) {
  const query = new URLSearchParams(models.map((name) => ["model", name]));
  const { seconds } = await get(`/waking?${query}`).then((answer) => answer.json(), () => ({}));
  const bubble = thread.querySelector(".waiting");
  if (bubble && typeof seconds === "number") bubble.textContent = `The model is waking.${seconds ? ` Last time that took ${Math.ceil(seconds)} s.` : ""}`;
}

// `ask(conversation, signal)` resolves to a turn's data, and `draw(turn, settle)` makes its element.
// A turn with no `reply` yet holds up the next message, until `settle()` is called.
export function converse(name, ask, draw) {
  const saved = recall(name) ?? { turns: [], scene: {}, draft: "" };
  let { turns } = saved;
  let pending = null;

  function save() {
    const draft = [pending?.text, message.value].filter(Boolean).join("\n");
    remember(name, { turns, scene: valuesOf(scene), draft });
  }

  function settle() {
    save();
    problem.textContent = "";
    [send.hidden, stop.hidden] = [Boolean(pending), !pending];
    // Whoever is typing somewhere keeps their place.
    const focused = document.activeElement;
    if (focused === document.body || focused.matches("button")) message.focus();
  }

  function showAnswer(turn) {
    if (turn.wasCut) show(element("p", "outcome cut", CUT));
    if (turn.cutInThinking) show(element("p", "outcome cut", THINKING));
    show(draw(turn, settle));
  }

  async function takeTurn(text) {
    const { signal } = (pending = Object.assign(new AbortController(), { text }));
    // No bot's name is empty, so this sender is never taken for the bot.
    const said = (words) => ({ sender: "", message: words });
    const history = turns.flatMap((turn) => [said(turn.text), { sender: "bot", message: turn.reply }]);
    const parts = [show(element("p", "bubble mine", text)), show(element("p", "bubble waiting", "Waiting for the reply"))];
    const setting = Object.entries(valuesOf(scene)).filter(([, value]) => value);
    let failure = "";
    message.value = "";
    settle();
    try {
      const turn = { text, ...(await ask({ ...Object.fromEntries(setting), chat_history: [...history, said(text)] }, signal)) };
      parts.pop().remove();
      turns.push(turn);
      showAnswer(turn);
    } catch (error) {
      for (const part of parts) part.remove();
      if (signal.reason !== "restart") message.value = [text, message.value].filter(Boolean).join("\n");
      if (!signal.aborted) failure = error.message;
    }
    pending = null;
    settle();
    problem.textContent = failure;
  }

  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    if (pending || !message.value.trim()) return;
    if (turns.some((turn) => turn.reply === undefined)) problem.textContent = "Vote on the last two replies first.";
    else takeTurn(message.value.trim());
  });
  message.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  // Stop takes the place of Send, so the second click of a double click lands on it.
  stop.addEventListener("click", (event) => event.detail < 2 && pending?.abort());
  document.getElementById("restart").addEventListener("click", () => {
    pending?.abort("restart");
    turns = [];
    thread.replaceChildren();
    settle();
  });
  addEventListener("input", save);
  thread.addEventListener("toggle", ({ target }) => target.open && target.scrollIntoView({ block: "nearest" }), true);

  fillIn(scene, saved.scene);
  message.value ||= saved.draft;
  for (const turn of turns) {
    show(element("p", "bubble mine", turn.text));
    showAnswer(turn);
  }
}
