import math


def count_primes(limit):
    """The sieve of Eratosthenes."""
    is_prime = bytearray(2) + b"\1" * (limit - 2)
    for number in range(2, math.isqrt(limit) + 1):
        if is_prime[number]:
            is_prime[number * number :: number] = bytes(len(range(number * number, limit, number)))
    return is_prime.count(1)
