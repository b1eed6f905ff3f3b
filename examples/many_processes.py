"""Trains one model in several processes, each of which holds only its own rows.

Launch it once for each process, on one machine or on several:

    python examples/many_processes.py 127.0.0.1:12345 2 0 & python examples/many_processes.py 127.0.0.1:12345 2 1

The arguments are the address of process 0, the number of processes, and this one's number. The data is the Wisconsin
breast cancer study of Wolberg, Street and Mangasarian.
"""

import sys

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer

import jboost

address, processes, process = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
jax.distributed.initialize(address, processes, process)
mesh = jax.make_mesh((jax.device_count(),), ("rows",))

# A real job would read only its own files here.
X, y = load_breast_cancer(return_X_y=True)
training, held_out = np.flatnonzero(np.arange(len(y)) % 5), np.arange(0, len(y), 5)
own = np.array_split(training, processes)[process]

params = jboost.Params(objective="binary:logistic", n_rounds=20, max_depth=4, subsample=0.8)
model = jboost.fit(params, X[own], y[own], mesh=mesh)  # every process gets the whole model

if process == 0:
    predictions = jboost.predict(model, X[held_out])
    alone = jboost.predict(jboost.fit(params, X[training], y[training]), X[held_out])
    print(f"Held-out accuracy on {jax.device_count()} devices: {np.mean((predictions > 0.5) == y[held_out]):.3f}")
    print(f"The predictions have the same bits as one device: {np.array_equal(predictions, alone)}")
