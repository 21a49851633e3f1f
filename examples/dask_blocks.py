"""Runs an op on each block of a Dask array, on a local cluster. The op reaches the workers by its name."""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from rms_norm import rms_norm

if __name__ == "__main__":
    x, weight = np.sin(np.arange(4096, dtype=np.float32)).reshape(64, 64), np.linspace(1, 2, 64, dtype=np.float32)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        rows = da.from_array(x, chunks=(16, -1))  # a block holds whole rows
        result = da.map_blocks(rms_norm, rows, weight).compute()
    np.testing.assert_allclose(result, x * weight / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5), rtol=1e-5)
    print("matches")
