"""Adam with a falling rate, which is higher for the embeddings."""

EMBEDDING_RATE, OUTPUT_RATE = 0.2, 0.05
BETA1, BETA2 = 0.7, 0.99
SLOWING = 0.03


def update(weight, gradient, step, is_embedding, mean, square):
    mean = BETA1 * mean + (1 - BETA1) * gradient
    square = BETA2 * square + (1 - BETA2) * gradient**2
    direction = mean / (1 - BETA1**step) / ((square / (1 - BETA2**step)) ** 0.5 + 0.003)
    rate = (EMBEDDING_RATE if is_embedding else OUTPUT_RATE) / (1 + SLOWING * step)
    return weight - rate * direction, mean, square
