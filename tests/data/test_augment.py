import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms
from torchvision.transforms import autoaugment
from torchvision.transforms import functional as theirs

from rst._runtime.world import World
from rst.config import Schedule
from rst.data import Batch, ImageDataModule, ImageSet, Pool
from rst.data import transforms as ours
from rst.data.augment import AUGMENTATIONS, to_float
from rst.data.batches import MixedBatches
from rst.data.trivial_augment import OPERATIONS, operated
from rst.errors import RstError
from tests.data.files import everything, sample

IMAGES, LABELS = sample(24, 4, (8, 10, 3))
LABELLED = ImageSet(IMAGES, LABELS)


def stream(augment, first=0, rank=0, pool=None, labelled=LABELLED, seed=0):
    data = ImageDataModule(labelled, pool, schedule=Schedule(batch_size=32), augment=augment)
    world = World(torch.device("cpu"), rank, 2)
    return list(MixedBatches(labelled, pool, data.schedule, data.augmentation, seed, world).stream(first, 4))


def noisy(batch, seed):
    return batch._replace(images=(batch.images + 0.1 * torch.randn_like(batch.images)).clamp(0, 1))


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize("name", [*AUGMENTATIONS, f"{__name__}.noisy"])
def test_an_augmentation_is_a_function_of_seed_step_and_rank(name, channels):
    labelled = ImageSet(IMAGES[..., :channels], LABELS)
    batches, plain = stream([name], labelled=labelled), stream([], labelled=labelled)
    for batch, resumed, before in zip(batches[2:], stream([name], 2, labelled=labelled), plain[2:], strict=True):
        assert torch.equal(batch.images, resumed.images) and torch.equal(batch.labels, resumed.labels)
        assert batch.images.shape == before.images.shape and not torch.equal(batch.images, before.images)
        assert 0 <= batch.images.min() <= batch.images.max() <= 1


def test_no_two_functions_steps_ranks_or_runs_share_a_seed():
    seeds = []

    def note(batch, seed):
        seeds.append(seed)
        return batch

    for rank, seed in ((0, 0), (1, 0), (0, 1)):
        stream([note, note], rank=rank, seed=seed)
    # One more for the trial before each training.
    assert len(set(seeds)) == 3 * 4 * 2 + 1


def test_cutout_zeroes_a_square_of_16_around_any_pixel():
    holes = ours.cutout(Batch(torch.ones(20_000, 1, 32, 32), None, None, 1), 0).images[:, 0] == 0
    expected = torch.zeros(32, 32, dtype=torch.bool)
    for centre in range(32):
        expected[centre, max(0, centre - 8) : centre + 8] = True
    rows, columns = holes.any(2), holes.any(1)
    assert torch.equal(holes, rows[:, :, None] & columns[:, None])
    for spans in (rows, columns):
        counts = (spans[:, None] == expected).all(2).sum(0)
        assert counts.sum() == 20_000 and (counts - 625).abs().max() < 100


def test_cutmix_labels_are_the_shares_of_the_pixels_and_pool_rows_stay_apart():
    count, labelled = 400, 150
    images = torch.arange(count).view(-1, 1, 1, 1).expand(-1, 1, 32, 32).float()
    mixed = ours.cutmix(Batch(images, torch.eye(count), torch.eye(count), labelled), 0)
    shares = torch.stack([image.long().flatten().bincount(minlength=count) / 1024 for image in mixed.images])
    torch.testing.assert_close(mixed.labels, shares)
    torch.testing.assert_close(mixed.probabilities, shares)
    assert not shares[:labelled, labelled:].any() and not shares[labelled:, :labelled].any()
    # A side of s = √(1 − λ) keeps s − s²/4 on average inside the image, and the mean of its square is 0.32.
    assert 1 - shares.diag().mean() == pytest.approx(0.32, abs=0.04)
    assert len(shares.diag().unique()) > 100


def test_cutmix_leaves_an_unlabelled_pool_without_labels():
    batch = stream(["cutmix", "cutout"], pool=Pool(LABELLED))[0]
    torch.testing.assert_close(batch.labels.sum(1), torch.tensor([1.0] * 8 + [0.0] * 8))
    assert batch.labels.shape == (16, 4) and (batch.classes[8:] == -1).all()


def test_resized_crops_are_torchvisions(monkeypatch):
    boxes, enlarged = [], ours.enlarged
    monkeypatch.setattr(ours, "enlarged", lambda images, *box: boxes.append(torch.cat(box)) or enlarged(images, *box))
    torch.manual_seed(0)
    images = torch.rand(1000, 1, 24, 32)
    cropped = ours.resized_crop(Batch(images, None, None, 1), 0).images
    for image, result, box in zip(images[:20], cropped, boxes[0].T.long().tolist(), strict=False):
        torch.testing.assert_close(result, theirs.resized_crop(image, *box, [24, 32]), atol=1e-5, rtol=0)
    drawn = [transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for image in images]
    for moment in (torch.mean, torch.std):
        torch.testing.assert_close(moment(boxes[0], 1), moment(torch.tensor(drawn).float(), 0), atol=0.8, rtol=0)


def test_each_trivial_operation_is_torchvisions():
    pixels = torch.from_numpy(sample(1, shape=(32, 40, 3))[0] // 2 + 30)
    space = transforms.TrivialAugmentWide()._augmentation_space(31)
    cases = [(number, level) for number in range(len(OPERATIONS)) for level in (-23, 0, 7, 29)]
    numbers, levels = torch.tensor(cases).T
    results = operated(to_float(pixels).expand(len(cases), -1, -1, -1), numbers, levels / 30)
    for (number, level), result in zip(cases, results, strict=True):
        name, (magnitudes, is_signed) = list(space.items())[number]
        magnitude = float(magnitudes[abs(level)]) if magnitudes.ndim else 0.0
        magnitude *= -1 if is_signed and level < 0 else 1
        nearest = transforms.InterpolationMode.NEAREST
        expected = autoaugment._apply_op(pixels[0].permute(2, 0, 1), name, magnitude, nearest, None)
        # torchvision rounds to 8 bits on the way, and a pixel half-way between two may go to either.
        assert ((result * 255 - expected).abs() > 2).float().mean() < 0.005, (name, level)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("cutot", "choose among cutout"),
        ("nowhere.blur", "Cannot import"),
        (lambda images: images, "take a Batch and a seed"),
        (lambda batch, seed: batch.images, "return a Batch"),
        (lambda batch, seed: batch._replace(images=batch.images[..., 1:]), "keep the images' shape"),
        (lambda batch, seed: batch._replace(images=batch.images - 0.5), r"need them in \[0, 1\]"),
        (lambda batch, seed: batch._replace(labels=batch.labels / 2), "integer classes"),
    ],
)
def test_a_faulty_augmentation_is_refused_before_training(function, message):
    with pytest.raises(RstError, match=message):
        ImageDataModule(LABELLED, schedule=Schedule(), augment=[function])


def test_an_image_set_is_a_torch_dataset():
    [(images, labels)] = DataLoader(LABELLED, batch_size=24)
    assert torch.equal(images, torch.stack([theirs.to_tensor(image) for image in IMAGES]))
    assert labels.tolist() == LABELS.tolist() and LABELLED.without_labels()[-1][1] == -1
    assert len(list(LABELLED + LABELLED)) == 48


@pytest.mark.parametrize("form", [np.asarray, theirs.to_tensor, theirs.to_pil_image, lambda image: image / 255])
def test_a_torch_dataset_becomes_an_image_set(form):
    pairs = [(form(image), label) for image, label in zip(IMAGES, LABELS, strict=True)]
    assert ImageSet.from_dataset(pairs).digest == ImageSet.from_dataset(LABELLED).digest == LABELLED.digest
    np.testing.assert_array_equal(everything(ImageSet.from_dataset([image for image, _ in pairs])), IMAGES)


def test_a_normalised_or_ragged_torch_dataset_is_refused():
    with pytest.raises(RstError, match="without normalisation"):
        ImageSet.from_dataset(TensorDataset(torch.full((2, 3, 8, 8), -1.0)))
    with pytest.raises(RstError, match="Image 1 has shape"):
        ImageSet.from_dataset([IMAGES[0], IMAGES[0, 1:]])
