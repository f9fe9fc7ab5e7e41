import { converse, element, fill, sayIfWaking } from "./conversation.js";
import { recall, remember } from "./memory.js";
import { post } from "./requests.js";

const model = document.getElementById("model");

async function ask(conversation, signal) {
  sayIfWaking([model.value]);
  const answer = await post(`/chat/${model.value}`, conversation, signal);
  return { reply: answer.predictions[0].trim(), author: answer.author, seen: answer.model_input, wasCut: answer.wasCut, cutInThinking: answer.cutInThinking };
}

function draw({ reply, author, seen }) {
  const [turn, bubble, details] = [element("div", "turn"), element("p", "bubble"), element("details", "")];
  fill(bubble, reply);
  details.append(element("summary", "", `What ${author} saw`), element("pre", "", seen));
  turn.append(bubble, details);
  return turn;
}

// The conversation outlives a visit to another page, so its model must too.
const last = recall("model");
if (last && !("chosen" in model.dataset)) {
  if ([...model.options].some((option) => option.value === last)) model.value = last;
  else document.getElementById("changed").textContent = `${last} no longer answers, so another model is selected.`;
}
remember("model", model.value);
converse("chat", ask, draw);
model.addEventListener("change", () => {
  remember("model", model.value);
  history.replaceState(null, "", `?model=${model.value}`);
});
