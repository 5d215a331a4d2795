"""Compresses a file with LZMA."""

import lzma
import shutil
import sys


def main(source: str, target: str) -> None:
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 1 << 18}]
    with open(source, "rb") as plain, lzma.open(target, "wb", filters=filters) as packed:
        shutil.copyfileobj(plain, packed, 1 << 14)


if __name__ == "__main__":
    main(*sys.argv[1:])
