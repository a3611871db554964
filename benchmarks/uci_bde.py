"""One fit of the `bde` package, for uci.py. It pins an old BlackJAX, so it runs in an interpreter of its own.

    python uci_bde.py ROWS.npz FIT.npz SEED MEMBERS WARMUP

The other settings are those of the airfoil benchmark in bde's paper, which has 10 members and 50,000 warm-up steps.
"""

import os
import sys
import time
from importlib import metadata

import jax
import numpy as np
from bde import BdeRegressor
from bde.loss import GaussianNLL

if __name__ == "__main__":
    rows, (seed, members, warmup) = np.load(sys.argv[1]), map(int, sys.argv[3:])
    if hasattr(os, "sched_setaffinity"):  # on one core, no CPU time goes to threads that wait for each other
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    # bde calls Python at every warm-up step to move a progress bar. That costs time and changes no draw.
    jax.debug.callback = lambda *args, **kwargs: None
    began = time.process_time()
    model = BdeRegressor(
        n_members=members,
        hidden_layers=[16, 16, 16, 16],
        loss=GaussianNLL(),
        epochs=1200,
        validation_split=0.15,
        lr=1e-3,
        weight_decay=1e-4,
        warmup_steps=warmup,
        n_samples=1000,
        n_thinning=10,
        patience=20,
        seed=seed,
    )
    model.fit(rows["x"], rows["y"])
    raw = np.asarray(model.predict(rows["x_test"], raw=True), float)  # (member, draw, row, 2)
    seconds = time.process_time() - began
    layers = {f"{name}{i}": a for i, pair in enumerate(model.positions_eT_) for name, a in zip("wb", pair, strict=True)}
    np.savez(
        sys.argv[2],
        mean=raw[..., 0],
        noise=np.logaddexp(0, raw[..., 1]) + 1e-6,  # as in bde's likelihood
        seconds=seconds,
        version=metadata.version("sklearn-contrib-bde"),
        **layers,
    )
