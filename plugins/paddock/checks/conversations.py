"""Ordinary role-play conversations of any length, for measuring speed."""

import random

from paddock.prompts.conversation import Conversation, CuttableConversation, Message

_SCENES = [
    (
        "Mara",
        "Mara keeps the lighthouse on a northern island. She is dry-witted and practical.",
        "A storm has stranded a traveller at the lighthouse for the night.",
    ),
    (
        "Captain Oduya",
        "Captain Oduya flies an old cargo ship between the moons of Jupiter, and hates paperwork.",
        "A new engineer has just come aboard, an hour before departure.",
    ),
    (
        "Fenwick",
        "Fenwick runs a shop of maps, some of places that do not exist yet. He loves a riddle.",
        "A customer comes in from the rain with half of a torn map.",
    ),
    (
        "Ines",
        "Ines is a chef who left a famous kitchen to open a tiny inn. She is warm and blunt.",
        "It is late, and the last guest has asked to learn a recipe.",
    ),
    (
        "Detective Rao",
        "Detective Rao notices everything and says little. She is close to retiring.",
        "A witness has come back to the station to change their story.",
    ),
]
_QUESTIONS = [
    "How long have you been doing this?",
    "Did you hear that noise just now? It came from downstairs.",
    "Tell me about the strangest day you ever had here.",
    "I brought some bread and cheese. Shall we share it while we talk?",
    "What should I do first tomorrow morning?",
    "I have a confession: I didn't come here by accident. Can you guess why I came?",
    "*sits down and looks around* What is that old box in the corner?",
    "Do you ever wish that you had chosen a different life?",
    "My sister says I give up too easily. How do you keep going when things go wrong?",
    "Can you teach me something useful?",
    "Who was the last person to come through that door before me?",
    "If we left tonight, where would you want to go?",
]
_ANSWERS = [
    "Longer than I meant to. One year turned into ten, and somehow I never packed my bags.",
    "*pauses to listen* That is only the wind. The building has opinions about the weather.",
    "That is a long story, and it needs a pot of tea. Pass me those cups and I'll begin.",
    "You ask a lot of questions for someone who has only just arrived. I rather like that.",
    "Start with the small things. Check your tools, eat something, and then look at the problem "
    "again. It is usually smaller than it seemed the night before.",
    "*laughs quietly* Nobody has asked me that in years. Let me think for a moment.",
    "I had a friend who said the same. We argued about it for a whole winter, and in the end we "
    "were both wrong, which was a great comfort to everyone else.",
    "Careful with that. It is older than both of us, and much harder to replace.",
]
_TOKENS_PER_EXCHANGE = 40


def sample_conversation(rng: random.Random, tokens: int) -> Conversation:
    """A conversation of about `tokens` tokens that ends with the user's turn."""
    bot_name, memory, prompt = rng.choice(_SCENES)
    history = []
    for _ in range(max(tokens // _TOKENS_PER_EXCHANGE - 1, 0)):
        history.append(Message(sender="user", message=rng.choice(_QUESTIONS)))
        history.append(Message(sender="bot", message=rng.choice(_ANSWERS)))
    history.append(Message(sender="user", message=rng.choice(_QUESTIONS)))
    return CuttableConversation(
        memory=memory, prompt=prompt, bot_name=bot_name, chat_history=history
    )


def varied_conversations(count: int, max_tokens: int) -> list[Conversation]:
    """The same ones every time: from a single line to a little more than `max_tokens`."""
    rng = random.Random(0)
    lengths = [int(1.1 * max_tokens * (i / max(count - 1, 1)) ** 2) for i in range(count)]
    rng.shuffle(lengths)
    return [sample_conversation(rng, length) for length in lengths]
