"""Generates video, a still image and a scene to render."""

from typing import BinaryIO

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

_WIDTH, _HEIGHT = 640, 360


def video(file: BinaryIO, rng: Generator, *, size: int, noise: int = 8, shot: int = 100) -> None:
    """`size` frames of Y4M: noisy pans over a texture, with a cut every `shot` frames."""
    file.write(f"YUV4MPEG2 W{_WIDTH} H{_HEIGHT} F25:1 Ip A1:1 C420jpeg\n".encode())
    for first in range(0, size, shot):
        texture = _texture(rng, _HEIGHT, _WIDTH, int(rng.integers(4, 24)))
        pan = rng.integers(-4, 5, 2)
        for frame in range(min(shot, size - first)):
            view = np.roll(texture, tuple(pan * frame), (0, 1))
            luma = view + rng.integers(0, noise + 1, view.shape, dtype=np.uint8)
            chroma = view[::2, ::2] // 4 + 100
            file.write(b"FRAME\n" + luma.tobytes() + chroma.tobytes() * 2)


def image(file: BinaryIO, rng: Generator, *, size: int, grain: int = 8) -> None:
    """A PPM of `size` by `size` pixels: noisy blocks, each `grain` pixels wide."""
    pixels = np.dstack([_texture(rng, size, size, grain) for _ in range(3)])
    pixels += rng.integers(0, 50, pixels.shape, dtype=np.uint8)
    file.write(b"P6\n%d %d\n255\n" % (size, size) + pixels.tobytes())


def scene(file: BinaryIO, rng: Generator, *, spheres: int = 60) -> None:
    """A POV-Ray scene of reflecting spheres above a chequered floor."""
    lines = [
        "#version 3.7;",
        "global_settings { assumed_gamma 1 max_trace_level 8 }",
        "camera { location <0, 5, -12> look_at <0, 1, 0> }",
        "light_source { <8, 14, -10> rgb 1 area_light <2, 0, 0>, <0, 0, 2>, 3, 3 }",
        "plane { y, 0 pigment { checker rgb 0.9 rgb 0.2 } }",
    ]
    for _ in range(spheres):
        x, y, z, radius = rng.uniform((-7, 0.5, -4, 0.3), (7, 4, 8, 0.9))
        red, green, blue = rng.random(3)
        lines.append(
            f"sphere {{ <{x:.2f}, {y:.2f}, {z:.2f}>, {radius:.2f} finish {{ reflection 0.5 }} "
            f"pigment {{ rgb <{red:.2f}, {green:.2f}, {blue:.2f}> }} }}"
        )
    file.write("\n".join([*lines, ""]).encode())


def _texture(rng: Generator, height: int, width: int, grain: int) -> NDArray[np.uint8]:
    blocks = rng.integers(16, 200, (height // grain + 1, width // grain + 1), dtype=np.uint8)
    return blocks.repeat(grain, 0).repeat(grain, 1)[:height, :width]
