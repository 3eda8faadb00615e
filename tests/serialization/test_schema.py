"""Documents against the JSON Schema: the place and the cause of a fault."""

import json

import pytest

import sdfg
from sdfg import cli
from sdfg.serialization import validate
from tests.support.format_samples import SAMPLES

BLOCK = ("graph", "body", "body", 0, "body", 0)


def document():
    tasklet = {"type": "Tasklet", "target": "x[0]", "value": "1.0"}
    body = {"body": [{"type": "Block", "body": [tasklet]}]}
    arguments = [{"type": "Array", "name": "x", "shape": [1], "dtype": "float64"}]
    return {"format": "sdfg", "version": 1, "graph": {"name": "g", "arguments": arguments, "body": body}}


@pytest.mark.parametrize("name", SAMPLES)
def test_what_is_saved_conforms(name):
    assert validate(json.loads(SAMPLES[name]().to_json())) is None


@pytest.mark.parametrize(
    ("way", "key", "value", "message"),
    [
        ((), "version", 3, "$.version: expected 1 or 2, not 3"),
        (("graph",), "name", None, "$.graph: the key 'name' is missing"),
        (
            ("graph", "arguments", 0),
            "dtype",
            "flaot64",
            "arguments[0].dtype: 'flaot64' is not known here; did",
        ),
        (
            ("graph", "arguments", 0),
            "shape",
            [[]],
            "arguments[0].shape[0]: expected integer or string, not a",
        ),
        (("graph", "arguments", 0), "type", None, "arguments[0]: the key 'type' is missing"),
        (("graph", "arguments"), 0, 5, "$.graph.arguments[0]: expected object, not 5"),
        (
            BLOCK,
            "type",
            "Taskelt",
            "body[0].body[0]: the type 'Taskelt' is not known here; did you mean 'Tas",
        ),
        (BLOCK, "vaule", "1", "$.graph.body.body[0].body[0]: unknown key 'vaule'; did you mean 'value'?"),
        (BLOCK, "location", {"file": "f", "line": "1"}, "body[0].location.line: expected integer, not '1'"),
        (BLOCK[:-2], "type", "Blok", "$.graph.body.body[0].type: 'Blok' is not known here; did you mean"),
        pytest.param(BLOCK, "value", [0] * 10**5, "body[0].value: expected string, not a list", id="large"),
    ],
)
def test_a_fault_has_its_place_and_cause(way, key, value, message):
    at = whole = document()
    for step in way:
        at = at[step]
    if value is None:
        del at[key]
    else:
        at[key] = value
    with pytest.raises(sdfg.FormatError) as caught:
        validate(whole)
    assert message in str(caught.value) and len(str(caught.value)) < 200


def test_deep_documents():
    whole, value = document(), []
    tasklet = whole["graph"]["body"]["body"][0]["body"][0]
    for _ in range(150):
        whole["graph"]["body"] = {
            "body": [{"type": "While", "condition": "c", "body": whole["graph"]["body"]}]
        }
    validate(whole)
    for _ in range(5000):
        value = [value]
    tasklet["value"] = value
    with pytest.raises(sdfg.FormatError, match=r"nested too deeply|expected string") as caught:
        validate(whole)
    assert len(str(caught.value)) < 1000


def test_the_command(tmp_path, capsys):
    path = tmp_path / "g.json"
    path.write_text(json.dumps(document()))
    assert cli.main(["validate", "--schema", str(path)]) == 0
    sdfg.load(path).save(path, "dace")
    assert cli.main(["validate", str(path)]) == 0 and cli.main(["validate", "--schema", str(path)]) == 1
    assert "g.json: $: the schema is that of sdfg's own format" in capsys.readouterr().err
