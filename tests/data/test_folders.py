import os

import pytest
from PIL import Image

from fopro_jax.data.folders import find_images
from fopro_jax.data.sources import open_classes, open_images, open_unlabelled
from fopro_jax.errors import FoproError


def make(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(ascii(path))
    return root


def test_litter_is_ignored_and_odd_names_are_kept(tmp_path, caplog):
    kept = ["cat/a.jpg", "cat/b.jpg;w=960", "cat/no_suffix", "cat/sub/a.jpg", "dog/\udce9.jpg"]
    make(tmp_path, *kept, ".ipynb_checkpoints/a.jpg", "__MACOSX/cat/a.jpg", "cat/._a.jpg")
    make(tmp_path, "cat/Thumbs.db", "cat/@eaDir/a.jpg/s.jpg", "cat/a.json", "cat/IMG.MOV")
    make(tmp_path, "cat/a.jpg:Zone.Identifier", "cat/Icon\r", "bird/desktop.ini", "loose.jpg")
    if hasattr(os, "mkfifo"):  # Windows has no pipes among its files.
        os.mkfifo(tmp_path / "cat/pipe.txt")
        os.mkfifo(tmp_path / "cat/pipe.jpg")
    Image.new("L", (4, 4)).save(tmp_path / "dog/\udcff.html", "PNG")
    images = open_images(tmp_path)
    assert images.paths == [*kept, "dog/\udcff.html"]
    assert images.class_names == ("cat", "dog")
    assert images.labels.tolist() == [0, 0, 0, 0, 1, 1]
    assert images.read(4) == ascii(kept[4]).encode()
    assert "'bird'" in caplog.text and "'loose.jpg'" in caplog.text


def test_links_are_followed_without_loops(tmp_path):
    web = make(tmp_path, "web/cat/a.jpg", "elsewhere/b.jpg") / "web"
    links = {"dog": "../elsewhere", "cat/up": "..", "cat/top": "../..", "cat/here": ".", "all": "."}
    for link, target in (links | {"cat/gone.jpg": "nothing", "cat/self": "self"}).items():
        (web / link).symlink_to(target)
    assert open_images(web).paths == ["cat/a.jpg", "cat/gone.jpg", "cat/self", "dog/b.jpg"]


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([], "holds no images"),
        (["a.jpg"], "no class folders"),
        (["train/cat/a.jpg", "test/cat/a.jpg", "samples/a.jpg"], r"such as .*/train\."),
        (["web/cat/a.jpg", "real/cat/a.jpg"], r"such as .*/web\."),
        (["Train/cat/a.jpg"], "splits"),
        (["train/a.jpg", "test/a.jpg"], "splits"),
        (["seg_test/cat/a.jpg", "seg_train/cat/a.jpg", "seg_pred/a.jpg"], r"as .*/seg_train\."),
        (["TrainSet/cat/a.jpg", "TestSet/a.jpg"], "splits"),
        (["train2017/a.jpg", "val2017/a.jpg", "extra/a.jpg"], "splits"),
        (["Training Data/cat/a.jpg", "validation/cat/a.jpg"], "splits"),
        (["google/cat/a.jpg", "flickr/cat/a.jpg"], "not classes"),
        (["images/a.jpg", "masks/a.jpg"], "not classes"),
        (["cat/a.jpg", "dog/a.jpg", "old/cat/a.jpg", "old/Dog/a.jpg"], "old holds class folders"),
        (["cat/a.jpg", "cat - Copy/a.jpg"], "second folder of 'cat'"),
        (["cat/a.jpg", "cat (1)/a.jpg"], "second folder of 'cat'"),
        (["cat/a.jpg", "New folder (2)/a.jpg"], "not named after a class"),
        (["cat/a.jpg", "dog/a.jpg", "cat dog/a.jpg"], "only one class.*'cat_dog'"),
    ],
)
def test_the_wrong_level_says_what_to_pass(tmp_path, paths, message):
    with pytest.raises(FoproError, match=message):
        open_images(make(tmp_path, *paths))


@pytest.mark.parametrize(
    "names",
    [
        ("bus", "train"),
        ("freight train", "test tube", "train", "train station"),
        ("fake", "real"),
        ("invalid", "valid"),
        ("apple", "google", "nike"),
        ("dog", "hot dog"),
        ("apple", "juice", "orange", "orange juice"),
        ("cat", "cat_dog", "dog"),
        ("chips", "fish", "fish and chips"),
        ("0", "1", "none"),
    ],
)
def test_what_can_be_a_class_is_one(tmp_path, names):
    make(tmp_path, *(f"{name}/bing/a.jpg" for name in names))
    assert open_images(tmp_path).class_names == names


def numbered(counts):
    return [f"{folder}{n}.jpg" for folder, count in counts.items() for n in range(count)]


@pytest.mark.parametrize(
    "counts",
    [{"": 3}, {"": 1, "bing/": 20, "page 2/": 9}, {"bing/": 2, "google/": 2}, {"": 3, "more/": 9}],
)
def test_one_class_is_named_after_its_folder(tmp_path, monkeypatch, counts):
    monkeypatch.chdir(make(tmp_path / "cat", *numbered(counts)))
    images = open_classes(".")
    assert (images.class_names, images.paths) == (("cat",), sorted(numbered(counts)))
    assert images.read(0) == ascii(images.paths[0]).encode() and not images.labels.any()


def test_class_folders_stay_classes_beside_a_stray_image_but_not_beside_many(tmp_path):
    make(tmp_path, *numbered({"": 1, "cat/": 6, "dog/": 6}))
    assert open_classes(tmp_path).signature() == open_images(tmp_path).signature()
    with pytest.raises(FoproError, match="one class or several"):
        open_classes(make(tmp_path, *numbered({"": 5})))


def test_unlabelled_images_are_found_at_any_depth(tmp_path):
    images = open_unlabelled([make(tmp_path, "b.jpg", "train/x/a.jpg", "test/a.jpg", "a.txt")])
    assert images.paths == ["b.jpg", "test/a.jpg", "train/x/a.jpg"]
    assert (images.class_names, images.labels.tolist()) == (("",), [0, 0, 0])
    with pytest.raises(FoproError, match="is a file"):
        open_unlabelled([tmp_path / "b.jpg"])
    several = open_unlabelled([tmp_path / name for name in ("train/x", "test", "train")])
    assert several.paths == ["train/x/a.jpg", "test/a.jpg"]


def test_names_that_differ_only_by_spacing_are_both_reported(tmp_path, caplog):
    assert len(open_images(make(tmp_path, "a b/1.jpg", "a_b/1.jpg")).class_names) == 2
    assert "'a b', 'a_b'" in caplog.text


def test_the_webfg_filter_list_excludes_files(tmp_path):
    make(tmp_path, "train/001.Finch/a 1.jpg", "train/001.Finch/b.jpg", "val/001.Finch/a 1.jpg")
    (tmp_path / "train-list-filter.txt").write_text("train/001.Finch/a 1.jpg: 0\n\n")
    assert open_images(tmp_path / "train").paths == ["001.Finch/b.jpg"]
    assert open_images(tmp_path / "val").paths == ["001.Finch/a 1.jpg"]


def test_find_images(tmp_path):
    make(tmp_path, "z.txt", "d/b.jpg", "d/a/c.jpg", "d/.DS_Store", "empty/notes.txt")
    found = find_images([tmp_path / "z.txt", tmp_path / "d", tmp_path / "d/b.jpg"])
    assert found == [tmp_path / name for name in ("z.txt", "d/a/c.jpg", "d/b.jpg")]
    for name, message in [("empty", "holds no images"), ("absent", "Cannot find")]:
        with pytest.raises(FoproError, match=message):
            find_images([tmp_path / name])
