from blastwise.io import read_records, stages
from tests.assertions import raises_code


def test_size_limits_are_enforced(read, tmp_path):
    assert len(read(",".join(f"c{n}" for n in range(1000)) + "\n" + "1," * 999 + "1").raw.T) == 1000
    with raises_code("table-too-large") as raised:
        read("a," * 1024 + "a\n1\n")
    raised.match("1,025 columns")
    with raises_code("table-too-large") as raised:
        read("PPV\n" + "1\n" * stages.MAX_ROWS)
    raised.match("rows.* 1,048,576")
    with (tmp_path / "large.csv").open("wb") as stream:
        stream.truncate(stages.MAX_BYTES + 1)
    with raises_code("file-too-large") as raised:
        read_records(tmp_path / "large.csv")
    raised.match("256 MB")
