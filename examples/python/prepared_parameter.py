"""Hand a large parameter to many tasks. It is written once, and each task receives only a handle."""

from multiprocessing import Pool

import numpy as np
import numpy.typing as npt
import refmap


def covered(handle: refmap.Prepared[npt.NDArray[np.bool_]], layer: int) -> int:
    return int(handle.get()[layer].sum())


if __name__ == "__main__":
    masks = np.arange(1_000_000) % np.arange(1, 25)[:, None] == 0
    with Pool(4) as pool, refmap.open().prepare(masks) as handle:
        counts = pool.starmap(covered, [(handle, layer) for layer in range(len(masks))])
    print(f"layers cover {counts[0]:,} to {counts[-1]:,} cells")
