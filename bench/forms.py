"""The containers and layouts in which an input is handed over."""

from importlib import import_module
from itertools import cycle

import numpy as np

from bench import inputs
from bench.case import GPU

DASK_WORKERS, DASK_CHUNKS = 2, 20


def present(case, name, stack):
    """The input for one contender. What must be closed afterwards goes on `stack`."""
    X = inputs.load(case.data, mapped=case.form in ("memmap", "dask"))
    match case.form:
        case "memmap":
            return X
        case "card" if name.endswith(GPU):
            return X
        case "fortran":
            return np.asfortranarray(X)
        case "strided":
            return np.repeat(X, 2, axis=1)[:, ::2]
        case "pandas" | "polars":
            return import_module(case.form).DataFrame({f"x{j}": x for j, x in enumerate(X.T)})
        case "torch":
            return import_module("torch").from_numpy(X)
        case "dask":
            module = "dask_ml.decomposition" if name.startswith("dask-ml") else "longaxis"
            return _on_cluster(X, module, stack)
    return inputs.host(X) if case.data.on_card else X


def batches(X):
    step = min(10_000, len(X) // 4)
    return [X[start : start + step] for start in range(0, len(X), step)]


def _on_cluster(X, module, stack):
    """X in the workers' memory, and `module`'s PCA imported there, so that neither is timed."""
    import_module(module)
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    cluster = LocalCluster(
        n_workers=DASK_WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Without a dashboard, the scheduler would still serve HTTP on every interface.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    client = stack.enter_context(Client(stack.enter_context(cluster)))
    client.run(lambda: import_module(module).PCA.__name__)
    parts = np.array_split(X, DASK_CHUNKS if X.size > 1e6 else DASK_WORKERS)
    chunks = [
        da.from_delayed(client.scatter(np.array(part), [worker], hash=False), part.shape, X.dtype)
        for part, worker in zip(parts, cycle(client.nthreads()))
    ]
    array = da.concatenate(chunks).persist()
    wait(array)
    return array
