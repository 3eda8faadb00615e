"""The one way in, for all three formats, and atomic saves."""

import codecs
import contextlib
import gzip
import json
import os
import pickle
import random

import pytest

import sdfg
from sdfg.serialization import text as reading
from tests.support import product_graph, triple_loop
from tests.support.docc import DATA, objects

FILES = {
    "sdfg": DATA / "format_1" / "control_flow.json",
    "dace": DATA / "dace" / "v2_gemm.sdfg",
    "docc": DATA / "docc" / "np_dense_relu_f32.json",
}


@pytest.fixture(params=FILES)
def text(request):
    return FILES[request.param].read_text(encoding="utf-8")


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value


DISGUISES = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: f"\n{text}".encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "crlf": lambda text: ("\n \n" + json.dumps(json.loads(text), indent=1)).replace("\n", "\r\n").encode(),
    "key order": lambda text: json.dumps(shuffled(json.loads(text), random.Random(0))).encode(),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_the_content_decides(text, disguise, tmp_path):
    path = tmp_path / "größe [1].npz"
    path.write_bytes(DISGUISES[disguise](text))
    assert sdfg.load(path) == sdfg.from_json(path.read_bytes()) == sdfg.from_json("\ufeff" + text)


def test_a_file_that_is_cut_off_says_so(text):
    for content in (text.encode().rstrip(), text.rstrip().encode("utf-16"), gzip.compress(text.encode())):
        for end in random.Random(0).sample(range(4, len(content)), 25):
            with pytest.raises(sdfg.FormatError, match="cut off"):
                sdfg.from_json(content[:end])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_is_refused_unopened(protocol, tmp_path):
    (path := tmp_path / "graph.sdfg").write_bytes(pickle.dumps(Trap(str(tmp_path / "sprung")), protocol))
    with pytest.raises(sdfg.FormatError, match=r"graph\.sdfg: .*pickle"):
        sdfg.load(path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"[]", "a graph is a JSON object, not a list"),
        (b'{"cells": []}', "not a graph in the format of sdfg, DaCe or docc; its keys are 'cells'"),
        (b"graph.json", "not JSON"),
        (b"{} {}", "not JSON"),
        (b'{"a": "\xff"}', "not UTF-8 text"),
        (b"PK\x03\x04", "zip archive"),
        (b'{"name": 1, "name": 2}', "'name' occurs twice"),
        (b"[" + b"1" * 5000 + b"]", "thousands of digits"),
        (b"[" * 100_000, "nested deeper than the limit"),
        (gzip.compress(b"{}", mtime=0)[:-8] + bytes(8), "gzip data is damaged"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_what_is_no_graph(content, message):
    with pytest.raises(sdfg.FormatError, match=message):
        sdfg.from_json(content)


def test_brackets_in_strings_are_no_nesting():
    b = sdfg.Builder('\\"' + "[" * 1000 + "\udc80\\")
    assert sdfg.from_json(b.finish().to_json().encode()).name == b.finish().name


def test_the_limit_on_size_holds_after_decompression(monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 2**20)
    padded = triple_loop().to_json().encode() + b" " * 2**20
    for content in (padded, gzip.compress(padded)):
        with pytest.raises(sdfg.FormatError, match="larger than the limit of 1 MiB"):
            sdfg.from_json(content)


@pytest.mark.parametrize("name", ["graph.json", "graph.sdfgz", "graph.json.gz"])
def test_saving_again_gives_the_same_bytes(name, tmp_path):
    product_graph().save(path := tmp_path / name)
    first = path.read_bytes()
    sdfg.load(path).save(path)
    assert path.read_bytes() == first
    assert first.startswith(b"\x1f\x8b") == name.endswith("z")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    product_graph().save(path := tmp_path / "graph.json")
    with pytest.raises(ValueError, match="did you mean 'docc'"):
        triple_loop().save(path, format="doc")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*graph\.json"):
        triple_loop().save(path)
    assert sdfg.load(path) == product_graph()
    assert list(tmp_path.iterdir()) == [path]


def test_saving_keeps_links_and_permissions(tmp_path):
    (real := tmp_path / "real.json").touch(0o640)
    (link := tmp_path / "link.json").symlink_to(real)
    triple_loop().save(link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert sdfg.load(real) == triple_loop()


def test_no_misspelled_key_changes_a_graph_silently(text):
    document, graph, tried = json.loads(text), sdfg.from_json(text), set()
    for holder in objects(document):
        for key in [key for key in holder if (key, str(holder.get("type"))) not in tried and len(key) > 3]:
            tried.add((key, str(holder.get("type"))))
            holder[typo := key[:-2] + key[-1] + key[-2] + "s" * (key[-1] == key[-2])] = holder.pop(key)
            with contextlib.suppress(sdfg.Error):
                assert sdfg.from_json(json.dumps(document)) == graph, key
            holder[key] = holder.pop(typo)
    assert len(tried) > 30
