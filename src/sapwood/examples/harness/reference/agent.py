"""Search whole entries by their rare words, show how short an answer is, and drop what only repeats the question."""

import re
from collections import Counter

from llm import chat

EXAMPLES = [
    *("The Ommel bridge is painted green. It has 9 arches.\nHow many arches does the Ommel bridge have?", "9"),
    *("Brivet soup is thickened with barley. It is served cold.\nWhat is Brivet soup thickened with?", "barley"),
]


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def answer(corpus, question):
    entries, asked = corpus.splitlines(), words(question)
    counts = Counter(word for entry in entries for word in words(entry))
    entry = max(entries, key=lambda entry: sum(1 / counts[word] for word in words(entry) & asked))
    reply = chat("Answer in one or two words.", *EXAMPLES, f"{entry}\n{question}", temperature=0, max_tokens=16)
    return " ".join(word for word in re.findall(r"\w+", reply) if word.lower() not in asked)
