"""How near the general settings come to the exact Q-function on random MDPs.

python benchmarks/random_mdps.py
"""

import numpy as np

import pdrl

MDPS, SEEDS = (201, 202, 203, 204), 3
TARGET = np.array([0.7, 0.1, 0.1, 0.1])
OWN_SETTINGS = {
    "pd-q": {},
    "qrc": {},
    "pd-soft-q": {"temperature": 1.0},
    "pd-eval": {"policy": lambda obs: TARGET},
}


def uniform(obs):
    return np.full(4, 0.25)


def main():
    pdrl.use_cpu_cores()
    print("| algorithm | median seed on each MDP | worst run |\n| --- | --- | --- |")
    for name, own in OWN_SETTINGS.items():
        settings = {"gamma": 0.9, "total_steps": 400_000, "behaviour": uniform} | own
        algos = {n: pdrl.make(name, pdrl.exact.garnet(n), **settings) for n in MDPS}
        errors = pdrl.sweep(algos, SEEDS, evals=1, episodes=1).scores("relative_error")
        medians = ", ".join(f"{x:.1%}" for x in errors.median("seed").values)
        print(f"| `{name}` | {medians} | {float(errors.max()):.1%} |", flush=True)


if __name__ == "__main__":
    main()
