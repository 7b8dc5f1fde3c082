import csv
import io

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from distexec.errors import UsageError
from distexec.files.table import read_table

CLEAN = [[1.5, -2.0], [3000.25, 4.0]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def read(content, notify=lambda message: None):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, notify)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "1.5, -2\n3000.25, 4",
        "1.5,-2,\n3000.25,4,\n",
        ",,\n,1.5,-2\n,3000.25,4\n",
        "  1.5\t\t-2\n3000.25 \t4\n",
        "1,5 -2\n3000,25 4\n",
        "1,5;-2\n3.000,25;4\n",
        "1,5;\N{MINUS SIGN}2\n3\xa0000,25;4\n",
        "1.5;-2\n3'000.25;4\n",
        '1.5,-2\n"3,000.25",4\n',
        "0.15D+01 -2.\n3.00025d3 +4\n",
        "sep=|\n1.5|-2\n3000.25|4\n",
        "% MATLAB\n1.5 -2  # first\n// C\n3000.25 4\n\x1a",
        'Results, March\n"mass\n(kg)","x,y"\n1.5,-2\n3000.25,4\n',
        "Run,7\nx,y\n1.5,-2\n3000.25,4\n",
        ",x,y\n0,1.5,-2\n1,3000.25,4\n",
        ",0,1\n0,1.5,-2\n1,3000.25,4\n",
        '"","x","y"\n"1",1.5,-2\n"2",3000.25,4\n',
        "1.5,-2\r\r\n3000.25,4\r\r\n",
        "µ;°C\n1,5;-2\n3\xa0000,25;4\n".encode("cp1252"),
        "1.5,-2\n3000.25,4\n".encode("utf-16-be"),
        "1.5,-2\n3000.25,4\n".encode("utf-32"),
    ],
)
def test_an_ordinary_variant_reads_as_the_clean_table(read, content):
    np.testing.assert_array_equal(read(content), np.array(CLEAN), strict=True)


@pytest.mark.parametrize(
    "content",
    [
        ",a,b\n3,1.5,-2\n7,3000.25,4\n",
        "\ta\tb\n7\t1.5\t-2\n7\t3000.25\t4\n",
        ",0,1\n3,1.5,-2\n7,3000.25,4\n",
        ",,a,b\n1,3,1.5,-2\n1,7,3000.25,4\n",
        ",Unnamed: 0,a,b\n0,3,1.5,-2\n1,7,3000.25,4\n",
        '"";"a";"b"\n"3";1,5;-2\n"7";3000,25;4\n',
        '"a" "b"\n"1" 1.5 -2\n"2" 3000.25 4\n',
        '"a","b"\n"3",1.5,-2\n"3.1",3000.25,4\n',
        '"" "a" "b"\n"3" 1.5 -2\n"7" 3000.25 4\n',
        '"1"\t1.5\t-2\n"2"\t3000.25\t4\n',
    ],
)
def test_the_row_labels_of_pandas_and_r_are_dropped_with_a_notice(read, content):
    notes = []
    np.testing.assert_array_equal(read(content, notes.append), np.array(CLEAN), strict=True)
    assert notes[0].endswith("(row labels)")


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_signs_and_separators_survive_every_form_of_unicode(read, encoding, mark):
    content = f"{mark}x\n\N{MINUS SIGN}1\u202f000\n2\u2019000\n".encode(encoding)
    np.testing.assert_array_equal(read(content), [-1000.0, 2000.0], strict=True)


@pytest.mark.parametrize(
    ("heading", "encoding"), [("Größe", "cp1252"), ("Tür", "cp850"), ("масса", "cp1251"), ("温度、", "shift_jis")]
)
def test_a_heading_in_any_code_page_changes_no_number(read, heading, encoding):
    np.testing.assert_array_equal(read(heading.encode(encoding) + b"\n1\xa0000\n2\n"), [1000.0, 2.0], strict=True)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("7\n", 7),
        ("1 2 3\n", [1, 2, 3]),
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("from,to\n1,5\n2,5\n", [[1, 5], [2, 5]]),
        ("# from,to\n1,5\n2,5\n", [[1, 5], [2, 5]]),
        ("sep=,\n1,5\n2,5\n", [[1, 5], [2, 5]]),
        ("sep=;\n1,5\n2,5\n", [1.5, 2.5]),
        ("1,5\n-0,5\n", [1.5, -0.5]),
        ("1\xa0000\n2\xa0000\n", [1000, 2000]),
        ("1,234;2\n", [1.234, 2]),
        ("1.234\t2\n", [1.234, 2]),
        ("1,234\t2\n3\t0.5\n", [[1234, 2], [3, 0.5]]),
        ('Title\n""\nx\n1\n2\n', [1, 2]),
        ("nan\n-0,5\n", [np.nan, -0.5]),
        ("PM2.5\n1\n2\n", [1, 2]),
        ("n,x\n0,5.5\n1,6.5\n", [[0, 5.5], [1, 6.5]]),
        ('"n","x"\n"7",5.5\n"9",6.5\n', [[7, 5.5], [9, 6.5]]),
        ('"7" "5.5"\n"9" "6.5"\n', [[7, 5.5], [9, 6.5]]),
        (",a,b\n3,1.5,\n7,2.5,\n", [1.5, 2.5]),
        ("Results\n0.5 5.5\n1 6.5\n", [[0.5, 5.5], [1, 6.5]]),
        ("NaN -Inf\n9007199254740992 1e300\n", [[np.nan, -np.inf], [2**53, 1e300]]),
    ],
)
def test_the_rest_of_the_file_settles_what_a_cell_means(read, content, expected):
    np.testing.assert_array_equal(read(content), np.array(expected, float), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,5\n2,5\n", "line 1: '1,5' could be two columns or one"),
        ("12,5\n1.234,5\n", "line 1: '12,5' could be two columns or one"),
        ("7\t8\n1,234\t2\n", "line 2: the comma in '1,234' could mark decimals or thousands"),
        ("1.234;2\n", "line 1: the point in '1.234' could mark"),
        ("1,5;2\n2.5;3\n", "line 2: '2.5' does not have the decimal comma"),
        ("1 2 3\n\n4 5\n", "line 3: no value in column 3, where line 1 has one"),
        ("1,,3\n4,5,6\n", "line 1: no value in column 2"),
        ("1\t\t3\n4\t5\t\n", "line 1: no value in column 2"),
        ('1\n""\n3\n', "line 2: the cell is empty"),
        ("x,y\n1.5,oops\n3.5,4\n", "line 2: 'oops' is not a number"),
        ("1 2 3 oops\n4 5 6\n", "line 1: 'oops' is not a number"),
        ("x\nabout 1.5\n2\n", "line 2: 'about' is not a number"),
        ("NA\n2\n", "line 1: 'NA' is not a number"),
        ("1.5,2\n#DIV/0!,4\n", "line 2: '#DIV/0!' is not a number"),
        ("1.5,2\n###,4\n", "line 2: '###' is not a number"),
        ("1.5,2\nTotal,2\n", "line 2: 'Total' is not a number"),
        ("name,x\nann,1\nbob,2\n", "line 2: 'ann' is not a number"),
        (",x\n0.5,1\n1.5,2\n", "line 1: the first column has no name, so it could be row labels"),
        (",a,b\n-,m,s\n3,1.5,2\n7,2.5,4\n", "line 1: the first column has no name here"),
        ("a b\n3 1.5 2\n7 2.5 4\n", "line 1: there is a name too few, so the first column could be row labels"),
        (" a b\n3 1.5 2\n3 2.5 4\n", "line 1: there is a name too few"),
        ("a\n3\t1.5\n7\t2.5\n", "line 1: there is a name too few"),
        ("x,y\n1,5,2,5\n", "line 1: 2 names head 4 columns"),
        ("0,1\n1.5,2.0\n", "line 1: this could be data or column numbers"),
        ("1\n9007199254740993\n", "line 2: '9007199254740993' does not fit a float64"),
        ("1\n1e999\n", "line 2: '1e999' does not fit a float64"),
        ("x,y\n", "holds no numbers"),
        ("", "holds no numbers"),
        (b"PK\x03\x04\x14\0\0\0", "export the sheet as CSV"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line_and_cause(read, content, message):
    with pytest.raises(UsageError, match=r"t\.csv") as refusal:
        read(content)
    assert message in str(refusal.value)


def test_whatever_is_skipped_is_reported(read):
    notes = []
    read("1.5,2\n3,4\n", notes.append)
    assert notes == []
    read("Title\n;x;y\n# note\n0;1,5;2;\n\n;;\n1;3;4;\n", notes.append)
    assert [note.partition("t.csv: ")[2] for note in notes] == [
        "skipped lines 1-2 (title or header); line 3 (comment); lines 5-6 (empty); column 4 (empty); "
        "the first column (row labels)",
        "read commas as decimal marks",
    ]


@pytest.mark.parametrize("delimiter", [" ", ",", ";", "\t"])
@pytest.mark.parametrize("shape", [(5,), (4, 3)])
@pytest.mark.parametrize("unit", [1, 1 - 2j])
def test_savetxt_round_trips(read, delimiter, shape, unit):
    values = np.random.default_rng(0).normal(size=shape) * unit
    file = io.StringIO()
    np.savetxt(file, values, delimiter=delimiter, header="1 2 3", footer="end")
    np.testing.assert_array_equal(read(file.getvalue()), values, strict=True)


@st.composite
def spelt_tables(draw):
    """An array, the bytes of one of the ways to save it, and whether that way can be ambiguous."""
    values = draw(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.floats()))
    decimal = draw(st.sampled_from(".,"))
    spelling = draw(st.sampled_from(["{!r}", "{:.17E}", "{:+.17g}"]))
    rows = [[spelling.format(value).replace(".", decimal) for value in row] for row in values.tolist()]
    for position in draw(st.lists(st.integers(0, len(rows)), max_size=2)):
        rows.insert(position, [])
    if draw(st.booleans()):
        rows.insert(0, [f"Größe{column}" for column in range(values.shape[1])])

    ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = io.StringIO()
    text.write(draw(st.sampled_from(["", "Measurements" + ending, "# 1, 2; 3" + ending])))
    delimiter, quoting = draw(st.sampled_from(",;\t ")), draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(rows)
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return values, text.getvalue().encode(encoding), "E" not in spelling


@seed(0)
@settings(max_examples=200, deadline=None, database=None)
@given(table=spelt_tables())
def test_any_spelling_reads_back_exactly_or_is_called_ambiguous(read, table):
    values, content, can_be_ambiguous = table
    try:
        result = read(content)
    except UsageError as refusal:
        assert can_be_ambiguous and " could " in str(refusal)
    else:
        np.testing.assert_array_equal(result, values.squeeze(), strict=True)


@seed(0)
@settings(max_examples=100, deadline=None, database=None)
@given(text=st.text('012 \t\n,;."#-ex', max_size=30))
def test_any_text_is_read_or_refused_in_one_line(read, text):
    try:
        assert read(text).size > 0
    except UsageError as refusal:
        assert "\n" not in str(refusal)
