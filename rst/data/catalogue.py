"""The published data sets and the Tiny Images pool: what they hold, and where they come from."""

from dataclasses import dataclass
from pathlib import Path

from rst.data.download import Remote, download
from rst.data.readers import pickles
from rst.data.readers.svhn import DIGITS

CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CIFAR100_CLASSES = tuple(
    """apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can castle
    caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin elephant
    flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree
    motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate
    poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake spider
    squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor train trout tulip turtle
    wardrobe whale willow_tree wolf woman worm""".split()  # noqa: SIM905
)
_CIFAR_SIZES = (50_000, 10_000)

TINY_IMAGES_FILE = "ti_500K_pseudo_labeled.pickle"
TINY_IMAGES = Remote(
    "https://drive.google.com/uc?id=1LTw3Sb5QoiCCN-6Y5PEKkq9C9W60w-Hi",
    check=pickles.load,
    caution=(
        "This pool comes from 80 Million Tiny Images, which its authors withdrew in 2020 over offensive labels and "
        "images, asking that it no longer be used; pool=heldout and pool=files do without it."
    ),
)


@dataclass(frozen=True)
class PublishedDataset:
    image_shape: tuple[int, int, int]
    num_classes: int
    class_names: tuple[str, ...] | None = None
    places: tuple[str, ...] = ()
    """The names of its folder and of its archive in a torchvision root."""
    sizes: tuple[int, int] | None = None
    """The number of its training and of its test images."""


PUBLISHED = {
    "cifar10": PublishedDataset(
        (32, 32, 3), 10, CIFAR10_CLASSES, ("cifar-10-batches-py", "cifar-10-python.tar.gz"), _CIFAR_SIZES
    ),
    "cifar100": PublishedDataset((32, 32, 3), 100, None, ("cifar-100-python", "cifar-100-python.tar.gz"), _CIFAR_SIZES),
    "svhn": PublishedDataset((32, 32, 3), 10, DIGITS, (), (73_257, 26_032)),
    "digits": PublishedDataset((8, 8, 1), 10, DIGITS),
}


def place_in(root: Path, name: str) -> Path | None:
    """Where the data set is in a torchvision root, which may hold others too."""
    places = PUBLISHED[name].places if name in PUBLISHED else ()
    return next((root / place for place in places if (root / place).exists()), None)


def fetch_dataset(name: str, splits: tuple[str, ...], cache_dir: Path) -> Path:
    """Download what the splits still need; returns the path to read them from."""
    root = cache_dir / "data"
    alternatives = "set data.path= to a copy that you have (data=digits needs no download)"
    if name != "svhn":
        target = root / PUBLISHED[name].places[-1]
        return place_in(root, name) or download(_torchvision_remote(name, "train"), target, alternatives)
    for split in splits:
        if not (target := root / f"{split}_32x32.mat").exists():
            download(_torchvision_remote(name, split), target, alternatives)
    return root


def fetch_tiny_images(cache_dir: Path) -> Path:
    alternatives = (
        "set pool.path= to a copy that you have, or use pool=heldout data.subsample=40, which needs no pool file"
    )
    return download(TINY_IMAGES, cache_dir / "data" / TINY_IMAGES_FILE, alternatives)


def _torchvision_remote(name: str, split: str) -> Remote:
    """torchvision keeps the links and checksums. Its own download has no timeout and writes under the final name."""
    from torchvision import datasets

    if name == "svhn":
        url, _, md5 = datasets.SVHN.split_list[split]
        return Remote(url, md5)
    dataset = datasets.CIFAR10 if name == "cifar10" else datasets.CIFAR100
    return Remote(dataset.url, dataset.tgz_md5)
