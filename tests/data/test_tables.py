import pytest

from rst.data import load_dataset, load_pool, load_test_set
from rst.data.readers import tables
from rst.errors import RstError
from tests.data import files
from tests.data.files import sample

IMAGES = sample(4, shape=(4, 4, 3))[0]
CLEAN = "file_name,label\n0000.png,éland\n0001.png,cat\n0002.png,dog\n0003.png,cat\n"


@pytest.fixture
def load(tmp_path, cache):
    files.write_folder(tmp_path, IMAGES)

    def load(content, **keys):
        (tmp_path / "metadata.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_test_set("custom", tmp_path, cache_dir=cache, **keys)

    return load


VARIANTS = {
    "clean": CLEAN,
    **{f"separator {each!r}": CLEAN.replace(",", each) for each in (";", "\t", "|", ", ", " ")},
    **{f"line end {each!r}": CLEAN.replace("\n", each) for each in ("\r\n", "\r", "\n\n", ",,\n,,,\n")},
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "upper case": CLEAN.upper(),
    "mixed case": CLEAN.replace("3.png,cat", "3.png,Cat").replace("dog", "Dog"),
    "slips of typing": CLEAN.replace("3.png,cat", "3.png,ｃａｔ.\N{NO-BREAK SPACE}"),
    "title": "sep=;\nMy labels;\nBy:;me\n" + CLEAN.replace(",", ";"),
    "no header": CLEAN.partition("\n")[2],
    "other header": CLEAN.replace("file_name,label", "Photo,Species"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "ids without zeros": CLEAN.replace("000", "").replace(".png", ""),
    "paths from elsewhere": CLEAN.replace("000", "C:\\photos\\000"),
    "index": ",file_name,label\n0,0003.png,cat\n1,0002.png,dog\n2,0001.png,cat\n3,0000.png,éland",
    "one-hot": "image,dog,éland,cat\n0000,0,1,0\n0001,0,0,1\n0002,1.0,0.0,0.0\n0003,0,0,1",
    "row numbers before file numbers": "id,image_id,label\n0,3,cat\n1,2,dog\n2,1,cat\n3,0,éland",
    "joined twice": CLEAN + CLEAN,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_as_spreadsheets_save_it_gives_the_clean_result(variant, load):
    test = load(VARIANTS[variant])
    assert (test.labels.tolist(), [name.lower() for name in test.class_names]) == (
        [2, 0, 1, 0],
        ["cat", "dog", "éland"],
    )
    assert (files.everything(test) == IMAGES).all()


@pytest.mark.parametrize(
    ("labels", "expected", "names"),
    [
        ("10 9 9.0 10", [1, 0, 0, 1], ("9", "10")),
        ("-1 1 1 -1", [0, 1, 1, 0], ("-1", "1")),
        ("-1 1 0 nan", [1, 0], ("0", "1")),
        ("1.00e+01 0e+00 １０ #DIV/0!", [1, 0, 1], ("0", "10")),
        ("01 02 1 2", [0, 1, 0, 1], ("01", "02")),
        ("a A a A", [1, 0, 1, 0], ("A", "a")),
    ],
)
def test_labels_are_names_in_order(labels, expected, names, load):
    test = load("id,label\n" + "".join(f"{row},{label}\n" for row, label in enumerate(labels.split())))
    assert (test.labels.tolist(), test.class_names) == (expected, names)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "0001.png,dog", "both 'cat' and 'dog'"),
        (CLEAN.replace("dog", "dog,small"), "more cells than columns"),
        (CLEAN.replace("dog", "0.5"), "neither whole numbers nor names"),
        ("image,cat,dog\n0000,0,1\n0001,1,1", "Which column"),
        (CLEAN.replace("000", "x"), "no column that names"),
        ("file_name,text\n" + "".join(f"000{row}.png,photo {row}\n" for row in range(4)), "data.label_column"),
    ],
)
def test_a_table_that_is_unclear_is_refused(content, message, load):
    with pytest.raises(RstError, match=message):
        load(content)


def test_a_key_chooses_among_columns(load):
    content = "id,sex,age\n0,f,old\n1,m,old\n2,f,young\n3,m,young"
    with pytest.raises(RstError, match="id, sex, age"):
        load(content)
    assert load(content, label_column="Age").labels.tolist() == [0, 0, 1, 1]


def test_rows_without_an_image_and_images_without_a_row_are_named(load, capsys):
    assert len(load(CLEAN.replace("0000.png", "gone.png"))) == 3
    said = capsys.readouterr().err
    assert "'gone.png'" in said and "0000.png" in said


def test_a_word_among_numbers_is_a_warning(load, capsys):
    assert load("id,label\n0,0\n1,1\n2,1\n3,unsure").class_names == ("0", "1", "unsure")
    assert "these are classes too: unsure" in capsys.readouterr().err


def test_a_pool_takes_a_tables_labels_only_on_request(load, tmp_path, cache):
    load(CLEAN)
    assert load_pool("files", tmp_path, image_shape=(4, 4, 3), cache_dir=cache).labels is None
    assert load_pool("files", tmp_path, image_shape=(4, 4, 3), cache_dir=cache, format="table").num_classes == 3


def test_a_competitions_test_images_get_no_labels_from_any_other_table(tmp_path, cache):
    files.write_folder(tmp_path / "train", IMAGES)
    files.write_folder(tmp_path / "test", 255 - IMAGES)
    for name in ("train.csv", "sample_submission.csv", "test_predictions.csv"):
        (tmp_path / name).write_text(CLEAN, encoding="utf-8")
    (tmp_path / "test.csv").write_text("id\n0000\n0001\n")
    with pytest.raises(RstError, match=r"has no labels.*data\.test_fraction"):
        load_dataset("custom", tmp_path, cache_dir=cache)
    assert len(load_dataset("custom", tmp_path, cache_dir=cache, test_fraction=0.5).test) == 1
    (tmp_path / "test.csv").unlink()
    (tmp_path / "train.csv").rename(tmp_path / "labels.csv")
    with pytest.raises(RstError, match=r"'0000\.png' in .* could be"):
        load_dataset("custom", tmp_path, cache_dir=cache)


@pytest.mark.parametrize(
    ("header", "labels", "is_doubtful"),
    [("id,rank", [0, 0, 1, 1], True), ("id,photo", [1, 1, 0, 0], True), ("id,image_id", [1, 1, 0, 0], False)],
)
def test_two_columns_that_could_number_the_files_are_refused(header, labels, is_doubtful, load):
    content = f"{header},label\n0,3,a\n1,2,a\n2,1,b\n3,0,b"
    assert load(content, allow_doubtful=is_doubtful).labels.tolist() == labels
    if is_doubtful:
        with pytest.raises(RstError, match="file_name"):
            load(content)


def test_roboflows_export_and_a_test_table_that_lost_its_zeros(tmp_path, cache):
    for split, header in (("train", "filename, 01, 02"), ("test", "filename, 1, 2")):
        files.write_folder(tmp_path / split, IMAGES)
        files.write_table(
            tmp_path / split / "_classes.csv", header, "{row:04}.png, {label}", [1, 0, 0, 1], ["1, 0", "0, 1"]
        )
    data = load_dataset("custom", tmp_path, cache_dir=cache)
    assert data.train.labels.tolist() == data.test.labels.tolist() == [1, 0, 0, 1]
    assert data.test.class_names == ("01", "02")


def test_files_that_share_a_name_are_not_compared_with_every_row(tmp_path, cache, monkeypatch):
    for number in range(60):
        files.write_folder(tmp_path / f"test/case{number}", IMAGES[:1])
    files.write_table(tmp_path / "test.csv", "path,label", "case{row}/0000.png,{label}", [0, 1] * 30)
    calls, folded = [], tables._folded
    monkeypatch.setattr(tables, "_folded", lambda text: calls.append(text) or folded(text))
    test = load_test_set("custom", tmp_path, cache_dir=cache, format="table")
    assert test.labels.tolist() == [int(name[9:-9]) % 2 for name in test.file_names(range(60))]
    assert len(calls) < 60 * 15
