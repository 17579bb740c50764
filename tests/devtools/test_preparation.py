"""The benchmark of a next turn builds conversations of its size, and compares their ids."""

from strictcall_devtools import preparation


def test_each_shape_gets_a_row_with_the_templates_ids(qwen, monkeypatch):
    monkeypatch.setattr(preparation, "TOKENS", 3000)
    monkeypatch.setattr(preparation, "SHAPES", [preparation.Shape(2, 9), preparation.Shape(1, 41)])
    rows = [line.split() for line in preparation.run(qwen, 1).splitlines()[1:]]
    assert [row[-1] for row in rows] == ["yes", "yes"]
    assert all(3000 < int(row[4].replace(",", "")) < 4000 for row in rows)
