import { converse, element, fill, sayIfWaking } from "./conversation.js";
import { post } from "./requests.js";

const names = JSON.parse(document.getElementById("replies").dataset.models);

async function ask(conversation, signal) {
  sayIfWaking(names);
  const answers = await Promise.all(names.map((name) => post(`/chat/${name}`, conversation, signal)));
  const replies = answers.map((answer) => answer.predictions[0].trim());
  const any = (notice) => answers.some((answer) => answer[notice]);
  return { replies, authors: answers.map((answer) => answer.author), reply: replies[0], wasCut: any("wasCut"), cutInThinking: any("cutInThinking") };
}

function draw({ replies, authors = names }) {
  const round = element("div", "round");
  authors.forEach((name, index) => {
    const [card, text] = [element("div", "card side"), element("p", "text")];
    fill(text, replies[index]);
    card.append(element("h2", "", name), text);
    round.append(card);
  });
  return round;
}

converse(`comparison/${names}`, ask, draw);
