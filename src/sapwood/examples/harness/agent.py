"""A minimal question-answering agent: find passages by their words, and ask the model."""

import re
from collections import Counter

from llm import chat

PASSAGE_WORDS = 20  # the corpus is cut into passages of this length
PASSAGES = 2  # how many of them the model reads
RARITY = 0.0  # how much more a rare word counts in the search; at 0 all count the same
SHOTS = 0  # how many worked examples the model sees
EXAMPLES = [
    ("The Ommel bridge is painted green. It has nine arches.\nHow many arches does the Ommel bridge have?", "nine"),
    ("Brivet soup is served cold. It is thickened with barley.\nWhat is Brivet soup thickened with?", "barley"),
]


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def search(corpus, question):
    text = corpus.split()
    passages = [" ".join(text[i : i + PASSAGE_WORDS]) for i in range(0, len(text), PASSAGE_WORDS)]
    counts = Counter(word for passage in passages for word in words(passage))
    passages.sort(key=lambda passage: -sum(counts[word] ** -RARITY for word in words(passage) & words(question)))
    return passages[:PASSAGES]


def answer(corpus, question):
    shown = [turn for example in EXAMPLES[:SHOTS] for turn in example]
    prompt = "\n".join([*search(corpus, question), question])
    return chat("Answer from the text, in as few words as you can.", *shown, prompt, temperature=0, max_tokens=16)
