"""Prints the GFLOP/s of a large matrix product on all cores, which no update can exceed."""

import time

import jax

SIDE = 2048


def main() -> None:
    square, matrix = jax.jit(lambda x: x @ x), jax.random.normal(jax.random.key(0), (SIDE, SIDE))
    square(matrix).block_until_ready()
    start = time.perf_counter()
    for _ in range(10):
        square(matrix).block_until_ready()
    print(10 * 2 * SIDE**3 / (time.perf_counter() - start) / 1e9)


if __name__ == "__main__":
    main()
