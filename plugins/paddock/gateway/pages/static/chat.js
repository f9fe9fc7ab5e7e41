import { converse, element, fill } from "./conversation.js";
import { post } from "./requests.js";

const model = document.getElementById("model");

async function ask(conversation, signal) {
  const answer = await post(`/chat/${model.value}`, conversation, signal);
  return { reply: answer.predictions[0].trim(), author: answer.model, seen: answer.model_input, wasCut: answer.wasCut, cutInThinking: answer.cutInThinking };
}

function draw({ reply, author, seen }) {
  const [turn, bubble, details] = [element("div", "turn"), element("p", "bubble"), element("details", "")];
  fill(bubble, reply);
  details.append(element("summary", "", `What ${author} saw`), element("pre", "", seen));
  turn.append(bubble, details);
  return turn;
}

converse("chat", ask, draw);
model.addEventListener("change", () => history.replaceState(null, "", `?model=${model.value}`));
