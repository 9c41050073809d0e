"""Fill one array from many processes, with nothing sent back, and then seal it."""

from multiprocessing import Pool

import numpy as np
import refmap

SIZE = 1000


def fill_row(table: refmap.Array, row: int) -> None:
    table[row] = (row + 1) * np.arange(1, SIZE + 1)


if __name__ == "__main__":
    store = refmap.open()
    table = store.create_array("times_table", shape=(SIZE, SIZE), dtype="int32")
    with Pool(4) as pool:
        pool.starmap(fill_row, [(table, row) for row in range(SIZE)])
    result = table.seal()
    store.drop("times_table")
    print(f"12 x 34 = {result[11, 33]}; the total is {result.sum():,}")
