"""Choose the clues for questions about a catalogue, which maps each device's name to its four traits."""

from collections import Counter

CLUES = 2  # how many traits a question gives
RARITY = 0.0  # how strongly a rare trait is preferred; at 0 all are equally likely


def generate(catalogue, answers, rng):
    """One list of clues for each name in `answers`. ["red", "lamp"] asks "What is the red lamp called?"."""
    counts = Counter(trait for traits in catalogue.values() for trait in traits)
    return [
        sorted(catalogue[answer], key=lambda trait: rng.random() * counts[trait] ** RARITY)[:CLUES]
        for answer in answers
    ]
