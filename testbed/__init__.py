"""What the tests and the benchmarks both stand on: small repositories, scripted models and simulated worlds."""
