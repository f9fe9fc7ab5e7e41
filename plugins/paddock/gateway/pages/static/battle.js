import { converse, element, fill, problem } from "./conversation.js";
import { post } from "./requests.js";

const KEYS = { a: "a", b: "b", t: "tie" };
const template = document.getElementById("round");

function reveal(round, { winner, vote }) {
  for (const card of round.querySelectorAll("[data-side]")) {
    const { side } = card.dataset;
    const name = element("links" in template.dataset ? "a" : "span", "", vote.names[side]);
    Object.assign(name, { href: `/submissions/${vote.models[side]}`, target: "_blank" });
    card.querySelector(".author").append(name);
    card.classList.toggle("won", side === winner);
  }
  const choice = winner === "tie" ? "A tie, so the conversation goes on from A." : `You chose ${winner.toUpperCase()}.`;
  const count = vote.counted ? "Your vote is counted." : "Your vote is not counted, since one of these models is yours.";
  round.querySelector(".ballot").replaceWith(element("p", "outcome", `${choice} ${count}`));
}

// After a failure, one can vote again.
async function cast(round, turn, winner, settle) {
  const buttons = round.querySelectorAll("button");
  for (const each of buttons) each.disabled = true;
  try {
    const vote = await post(`/battle/${turn.battle_id}`, { winner });
    reveal(round, Object.assign(turn, { winner, vote, reply: turn.replies[winner === "b" ? "b" : "a"] }));
    settle();
  } catch (error) {
    problem.textContent = error.message;
    for (const each of buttons) each.disabled = false;
  }
}

function draw(turn, settle) {
  const round = template.content.firstElementChild.cloneNode(true);
  for (const side of "ab") fill(round.querySelector(`[data-side=${side}] .text`), turn.replies[side]);
  const ballot = round.querySelector(".ballot");
  for (const button of ballot.querySelectorAll("button")) {
    button.addEventListener("click", () => cast(round, turn, button.dataset.winner, settle));
  }
  // Only for someone who has moved to the buttons, so that no letter of a message is a vote.
  ballot.addEventListener("keydown", (event) => {
    const winner = KEYS[event.key.toLowerCase()];
    if (!winner || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    event.preventDefault();
    ballot.querySelector(`[data-winner=${winner}]`).click();
  });
  if (turn.vote) reveal(round, turn);
  return round;
}

converse("battle", (conversation, signal) => post("/battle", conversation, signal), draw);
