"""Sums a large array over all ranks while each rank computes, and checks the sums."""

import numpy as np
from mpi4py import MPI

STEPS = 40
WORDS = 1 << 20


def compute(rounds: int) -> None:
    """Keeps the core busy, and makes no MPI call."""
    values = np.linspace(0.0, 1.0, 50_000)
    for _ in range(rounds):
        np.cos(values, out=values)


def main() -> None:
    world = MPI.COMM_WORLD
    gradient, total = np.empty(WORDS), np.empty(WORDS)
    for step in range(STEPS):
        gradient.fill(world.rank + step)
        request = world.Iallreduce(gradient, total)
        # The work is uneven: the ranks take turns to have most of it.
        compute(60 if step % world.size == world.rank else 10)
        request.Wait()
        if total[0] != total[-1] or total[0] != sum(range(step, step + world.size)):
            raise SystemExit(f"the sum of step {step} is wrong")
        compute(10 if step % world.size == world.rank else 60)
    if world.rank == 0:
        print(f"{STEPS} sums of {gradient.nbytes >> 20} MiB on {world.size} ranks")


if __name__ == "__main__":
    main()
