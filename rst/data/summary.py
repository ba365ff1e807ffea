"""The summary of what was read, and warnings about the pixels themselves."""

from rst.data.augment import suits_mirroring
from rst.data.image_set import ImageSet, describe_shape
from rst.data.preprocessing import WHITE_OF_16_BITS
from rst.data.read_log import ReadLog
from rst.data.readers.base import Options
from rst.data.readers.names import listed

# Limits for the brightest pixel of a set, and of a typical image. 14-bit pixels that are read as 16-bit reach 64.
_DARK_SET, _DARK_IMAGE = 64, 16
_CLASSES_SHOWN = 30


def describe_images(sets: dict[str, tuple[ImageSet, str]], options: Options) -> None:
    """`sets` has, under each title, the images and where they came from. They were all read on one scale."""
    log, dark = options.log, []
    for title, (images, origin) in sets.items():
        low, high, typical_high, is_varied = images._pixels.brightness
        shape = describe_shape(images.image_shape)
        log.summary.append(f"{title}: {len(images):,} images of {shape}, pixels {low} to {high}, from {origin}")
        if not is_varied and (len(images) > 1 or low == high):
            log.warn(f"All images in {origin} are the same, with pixels from {low} to {high}.")
        elif high <= _DARK_SET or typical_high <= _DARK_IMAGE:
            dark.append(f"The images in {origin} are nearly black: a typical one reaches {typical_high} of 255.")
    remedy = f"Set {options.section}.pixel_max to the stored value that is white, such as 4095 for 12 bits"
    has_16_bits = all(images.preprocessing.pixel_max == WHITE_OF_16_BITS for images, _ in sets.values())
    if has_16_bits and len(dark) == len(sets) and not options.pixel_max:
        options.refuse_doubtful(dark[0], remedy)
    elif dark:
        log.warn(f"{dark[0]} {remedy}.")


def describe_classes(images: ImageSet, log: ReadLog) -> None:
    names = listed(images.class_names, _CLASSES_SHOWN) if images.class_names else f"0 to {images.num_classes - 1}"
    log.summary.append(f"Classes ({images.num_classes:,}), in order: {names}")


def describe_mirroring(train: ImageSet, log: ReadLog) -> None:
    """Say what `data.flip=auto` decides for the user's own images."""
    if suits_mirroring(train):
        log.info("Half of the training images are mirrored. Set data.flip=false if that changes their class.")
    else:
        log.info("The images have the layout of digits, and are not mirrored. data.flip=true would mirror them.")
