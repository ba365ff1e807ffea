"""64-bit hashes of images, by which a model's file and `data.test_fraction` know them.

They are a stored format, so what they compute must never change. Two different images share a hash with odds of one
in 2**64: testing 10,000 images against 20 million gives a false match once in 90 million times.
"""

import hashlib

import numpy as np
from PIL import Image

# What is known of an image file without decoding it again. Neither hash depends on how the image is resized.
FILE_FACTS = np.dtype([("bytes", "<u8"), ("original", "<u8"), ("has_16_bits", "?"), ("has_frames", "?")])


def short_hash(content: bytes) -> int:
    """The first 8 bytes of SHA-256, little-endian."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def pixel_hashes(images: np.ndarray) -> np.ndarray:
    """uint64 (n,): for each image (H, W, …), the `short_hash` of the text "HxW" followed by its values in C order."""
    start, digests = hashlib.sha256("{}x{}".format(*images.shape[1:3]).encode()), bytearray()
    for image in np.ascontiguousarray(images, images.dtype.newbyteorder("<")):
        digest = start.copy()
        digest.update(image)
        digests += digest.digest()[:8]
    return np.frombuffer(digests, "<u8")


def original_hash(image: Image.Image) -> int:
    """The hash of an upright image's pixels at their own size. It is that of the same pixels in an array."""
    if image.mode in ("1", "P", "PA"):
        image = image.convert("RGBA" if image.mode == "PA" or "transparency" in image.info else "RGB")
    return int(pixel_hashes(np.asarray(image)[None])[0])
