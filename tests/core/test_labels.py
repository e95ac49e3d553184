import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npucore
from npucore.data.label_table import read_label_table
from npucore.data.labels import read_labels
from npucore.data.spec import DataSpec
from npucore.domains.dataset import open_dataset
from npucore.domains.preparer import InputPreparer
from npucore.sdk import TensorSpec


@pytest.fixture
def labels(tmp_path):
    def labels(content, name="labels.csv", files=("a.npy", "b é.npy"), classes=10):
        for file in files:
            (tmp_path / "val" / file).parent.mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "val" / file, np.zeros(2, np.float32))
        spec = TensorSpec(name="x", dtype="float32", shape=(2,))
        dataset = open_dataset(
            DataSpec(path=tmp_path / "val"),
            InputPreparer([spec], [spec]),
            key="",
            scratch=tmp_path,
        )
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labels(dataset, None if content is None else tmp_path / name, classes)

    return labels


@pytest.mark.parametrize(
    "content",
    [
        "file,label\na.npy,3\nb é.npy,7\n",
        "\ufeffFile;Label\r\nA.NPY;3\r\nb é.npy;7,0\r\n;\r\n",
        "Labels, final version\n\nfile,label\na.npy,3\nb é.npy,7\nTotal,2\n",
        "sep=;\nlabel;note;file name\n3;x;a.npy\n7.0;;b é.npy",
        '"file","label"\r"val\\a.npy","3"\r"C:\\data\\val\\b é.npy","7"\r',
        "file,label\na.npy,3E+00\nb é.npy,7.000000000000000000e+00\n",
        "a,3\nb e\u0301,7\n",
        "file\tlabel\r\na.npy\t3\r\nb é.npy\t7\r\n".encode("utf-16"),
        "file, label\na.npy, 3\nb é.npy, 7\nother.npy, 1\n".encode(),
    ],
)
def test_a_table_reads_however_it_was_saved(content, labels):
    assert labels(content) == [3, 7]


@given(
    st.lists(st.tuples(st.text('ab,;" |é', min_size=1).map("f{}.png".format), st.integers(0, 999))),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_whatever_the_csv_module_writes_reads_back(tmp_path_factory, rows, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("file", "label"), *rows])
    path = tmp_path_factory.mktemp("table") / "labels.csv"
    path.write_bytes(text.getvalue().encode())
    assert [(row.file, int(row.label)) for row in read_label_table(path, bool)] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\na.npy,3\n", "no label for b é.npy"),
        ("file,label\na.npy,3\nb é.npy,10\n", "line 3: label 10.*0 to 9"),
        ("file,label\na.npy,3\nb é.npy,cat\n", 'line 3: label "cat"'),
        ("file,label\na.npy,3\nb é.npy,\n", 'line 3: label ""'),
        ("file,label\na.npy,3\na.npy,4\nb é.npy,1", "line 3: a.npy has several labels"),
        ("x,y,z\na.npy,3,4\nb é.npy,5,6\n", 'no "file" and "label" columns'),
    ],
)
def test_a_doubtful_table_is_refused_by_line(content, message, labels):
    with pytest.raises(npucore.InputError, match=message):
        labels(content)


@pytest.mark.parametrize(
    "content",
    [
        "image_path,class_name\na.npy,dog\nb é.npy,cat\n",
        "Datei;Tierart\na;dog\nb é;cat\nSumme;2\n",
        "species,photo\ndog,a.npy\ncat,b é.npy\n",
        ",photo,species,subset\n0,a.npy,dog,val\n1,b é.npy,cat,val\n2,a.npy,cat,train\n",
        "file,split,label\na.npy,Training,cat\na.npy,validation,dog\nb é.npy,validation,cat\n",
        "train/a.npy,cat\nval/a.npy,dog\ntrain/b é.npy,dog\nval/b é.npy,cat\n",
        "/old/train/x/a.npy,cat\n/old/valid/x/a.npy,dog\nrenamed/b é.npy,cat\n",
    ],
)
def test_any_heading_and_one_table_for_several_splits(content, labels):
    assert labels(content, classes=2) == [1, 0]
    with pytest.raises(npucore.InputError, match=r"cover all 3 classes.*there are 2: cat, dog"):
        labels(content, classes=3)


@pytest.mark.parametrize(
    "content",
    [
        "train/a.npy,1\ntrain/b é.npy,2",
        "file,label,set\na.npy,1,test\nb é.npy,2,test",
        "fold/a.npy,1",
    ],
)
def test_the_labels_of_another_split_are_refused(content, labels, tmp_path):
    (tmp_path / "fold").mkdir()
    np.save(tmp_path / "fold" / "a.npy", np.ones(2))
    with pytest.raises(npucore.InputError, match=r"line \d: labels .*which is not a\.npy in"):
        labels(content)


def test_a_folder_is_no_label_of_a_class(labels, tmp_path):
    (tmp_path / "texts").mkdir()
    spec = TensorSpec(name="x", dtype="float32", shape=(2,))
    labels(None, files=["0/a.npy", "1/a.npy"])
    feed = InputPreparer([spec], [spec])
    dataset = open_dataset(DataSpec(path=tmp_path / "val"), feed, key="", scratch=tmp_path)
    assert read_labels(dataset, tmp_path / "val", 2) == [0, 1]
    with pytest.raises(npucore.InputError, match="texts is a folder"):
        read_labels(dataset, tmp_path / "texts", 2)


def test_a_file_does_not_take_the_label_of_its_namesake(labels):
    with pytest.raises(npucore.InputError, match=r"no label for dog/1\.npy"):
        labels("file,label\ncat/1.npy,0\n", files=["cat/1.npy", "dog/1.npy"])


def test_numbered_folders_are_class_indices(labels):
    assert labels(None, files=["2/a.npy", "10/a.npy"], classes=11) == [2, 10]


def test_named_folders_count_in_order_only_if_they_cover_the_classes(labels):
    assert labels(None, files=["dog/a.npy", "cat/z.npy"], classes=2) == [0, 1]
    with pytest.raises(npucore.InputError, match="cover all 3 classes"):
        labels(None, files=[], classes=3)


def test_an_array_has_one_label_for_each_sample(labels):
    np.save(array := io.BytesIO(), [4.0, 2.0])
    assert labels(array.getvalue(), "labels.npy") == [4, 2]
    with pytest.raises(npucore.InputError, match="there are 3 samples"):
        labels(array.getvalue(), "labels.npy", files=["c.npy"])


def test_coco_categories_count_by_rank(labels):
    coco = {
        "images": [{"id": 5, "file_name": "a.npy"}, {"id": 9, "file_name": "b é.npy"}],
        "categories": [{"id": 90}, {"id": 1}],
        "annotations": [{"image_id": 5, "category_id": 90}, {"image_id": 9, "category_id": 1}],
    }
    assert labels(json.dumps(coco), "instances.json") == [1, 0]
