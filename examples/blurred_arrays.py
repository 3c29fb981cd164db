"""Read float32 arrays, packed with configs/arrays.toml, with a different blur for every sample.

Run: python examples/blurred_arrays.py data/
"""

import sys

import shrinkpack


def main(pack: str) -> None:
    loader = shrinkpack.Loader(pack, batch_size=32, shuffle=True, augment="GaussianBlur(51, sigma=(0.1, 2))")
    for samples, labels in loader:
        print(f"{samples.dtype} {tuple(samples.shape)}, labels {labels.unique().tolist()}")


if __name__ == "__main__":
    main(sys.argv[1])
