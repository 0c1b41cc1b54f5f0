import blastwise as bw
from blastwise.examples import vibration_records
from blastwise.io import read_records
from tests.assertions import raises_code


def test_valid_utf8_is_not_decoded_as_code_page(tmp_path):
    name = "盖驰河累盖驰河"
    vibration_records().replace("Crusher", name).to_csv(tmp_path / "site.csv", index=False)
    assert name in set(bw.read_records(tmp_path / "site.csv").table["monitor"])


def test_encoding_option_is_applied(write):
    path = write("Monitor,PPV\nДом,2\n", encoding="cp1251")
    assert read_records(path, encoding="cp1251").table["monitor"].tolist() == ["Дом"]
    with raises_code("wrong-encoding") as raised:
        read_records(path, encoding="utf-8")
    raised.match("encoding=")


def test_row_numbers_match_spreadsheet(read):
    records = read('sep=,\nTitle\n\nNote,PPV\n"two\nlines",1\n\nlast,2\n')
    assert records.table.index.tolist() == [4, 6]
