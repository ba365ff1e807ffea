"""Writers of small files in the layouts that users have."""

import gzip
import io
import json
import pickle
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.io import savemat

HTML = b"<!DOCTYPE html><html><head><title>Google Drive - Quota exceeded</title></head></html>"


def sample(count, classes=10, shape=(32, 32, 3), seed=0):
    """Random images, sorted by class as folders and pools are."""
    images = np.random.default_rng([seed, count]).integers(256, size=(count, *shape), dtype=np.uint8)
    return images, np.arange(count) * classes // count


def everything(image_set):
    return image_set.take(np.arange(len(image_set)))


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def png(image):
    buffer = io.BytesIO()
    Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(buffer, "PNG")
    return buffer.getvalue()


def write_folder(folder, images, labels=None, names=None):
    for row, image in enumerate(images):
        subfolder = "" if labels is None else str(names[labels[row]] if names else labels[row])
        made(folder / subfolder / f"{row:04}.png").write_bytes(png(image))


def write_table(path, header, pattern, labels, names=None, first=0):
    rows = [pattern.format(row=row, label=names[label] if names else label) for row, label in enumerate(labels, first)]
    made(path).write_text("\n".join([header, *rows, ""]))


def write_idx(path, array):
    content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()
    made(path).write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def write_parquet(path, images, labels=None, names=None, columns=("img", "label")):
    table = pa.table({columns[0]: [{"bytes": png(image), "path": None} for image in images]})
    if labels is not None:
        table = table.append_column(columns[1], pa.array(labels))
    if names:
        features = {columns[1]: {"names": list(names), "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, made(path))


def write_pickle(path, content, protocol=3):
    made(path).write_bytes(pickle.dumps(content, protocol))


def write_tiny_images(path, images, labels, protocol=3):
    content = {"data": images, "extrapolated_targets": labels, "empty": np.empty(0), "score": np.float32(0.5)}
    write_pickle(path, content, protocol)


def write_cifar(root, train, test, names):
    """CIFAR-10's layout for ten names, else CIFAR-100's. Returns the folder of batches."""
    is_ten = len(names) == 10
    folder = root / ("cifar-10-batches-py" if is_ten else "cifar-100-python")
    batches = {"test_batch" if is_ten else "test": test}
    for number, rows in enumerate(np.array_split(np.arange(len(train[0])), 5 if is_ten else 1), 1):
        batches[f"data_batch_{number}" if is_ten else "train"] = (train[0][rows], train[1][rows])
    for name, (images, labels) in batches.items():
        content = {"data": images.transpose(0, 3, 1, 2).reshape(len(images), -1)}
        content |= {"labels": labels.tolist()} if is_ten else {"fine_labels": labels.tolist(), "coarse_labels": [0]}
        write_pickle(folder / name, content, protocol=2)
    meta = {"label_names" if is_ten else "fine_label_names": list(names)}
    write_pickle(folder / ("batches.meta" if is_ten else "meta"), meta, protocol=2)
    return folder


def write_archive(path, folder):
    with tarfile.open(made(path), "w:gz", compresslevel=1) as archive:
        archive.add(folder, folder.name)
    return path


def write_svhn(path, images, labels):
    savemat(made(path), {"X": images.transpose(1, 2, 3, 0), "y": np.where(labels == 0, 10, labels)[:, None]})
