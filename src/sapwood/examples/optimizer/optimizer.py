"""Stochastic gradient descent. Only arithmetic is allowed in this file: see README.md."""

LEARNING_RATE = 1.0
MOMENTUM = 0.0
WEIGHT_DECAY = 0.0001
SLOWING = 0.001  # the rate falls as 1 / (1 + SLOWING * step)


def update(weight, gradient, step, is_embedding, velocity, spare):
    """Return one weight's next value, and the two numbers to remember for it, which start at 0."""
    velocity = MOMENTUM * velocity + gradient + WEIGHT_DECAY * weight
    return weight - LEARNING_RATE / (1 + SLOWING * step) * velocity, velocity, spare
