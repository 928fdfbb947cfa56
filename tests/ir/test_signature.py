import pytest

from hlo_lab.ir.signature import nested_by_path, output_name


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([""], 0),
        (["[0]['a']", "[0]['b c']", "[1]"], ({"a": 0, "b c": 1}, 2)),
        (["[0]", "[2].mean"], (0, None, {"mean": 1})),
        (['["it\'s"]', "[999999999]"], {"it's": 0, 999999999: 1}),
        (["[999999999]"], {999999999: 0}),
        (["token", "", "model.count"], 1),
        (["model.count"], None),
        (["[(1, 2)]", "[0]"], {"[(1, 2)]": 0, "[0]": 1}),
        (["[0]", "[0][1]"], {"[0]": 0, "[0][1]": 1}),
        (["[01]"], {"[01]": 0}),
        (["[0]" * 5000], {"[0]" * 5000: 0}),
    ],
)
def test_paths_give_back_a_structure(paths, expected):
    assert nested_by_path(paths, range(len(paths))) == expected


def test_what_an_output_is_called():
    names = [output_name(path, 3) for path in (None, "", "['loss']", ".logits", "model.count")]
    assert names == ["output 3", "result", "result['loss']", "result.logits", "model.count"]
