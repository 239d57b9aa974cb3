"""What a notebook shows."""

from xml.etree import ElementTree


def parsed(thing):
    """The text of each row's cells, and the whole tree."""
    root = ElementTree.fromstring(thing._repr_html_().replace("<br>", " "))
    return [["".join(cell.itertext()) for cell in row] for row in root.iter("tr")], root


def test_a_result_shows_its_text_as_text(db):
    text = "<script>alert(1)</script> &amp; \0"
    query = """SELECT ? AS "<b>", NULL::INT AS n, 'NULL' AS word, {'<i>': 1} AS s"""
    (head, row), root = parsed(db.sql(query, [text]))
    assert head[:2] == ["<b> Utf8", "n Int32"]
    assert row == [text.replace("\0", "\ufffd"), "NULL", "NULL", "{<i>: 1}"]
    assert [len(cell) for cell in root.iter("td")] == [0, 1, 0, 0]
    assert root[-1].text == "1 row, 4 columns"
    assert not {"script", "b", "i"} & {element.tag for element in root.iter()}


def test_a_large_result_is_cut_short(db):
    columns = ", ".join(f"value + {n}" for n in range(60))
    result = db.sql(f"SELECT repeat('x', 10000), range(1000), {columns} FROM range(100)")
    rows, root = parsed(result)
    assert (len(rows), len(rows[1])) == (21, 50)
    assert rows[1][0] == "x" * 200 + "…" and len(rows[1][1]) == 201
    assert root[-1].text == "20 of 100 rows, 50 of 62 columns"


def test_a_database_lists_its_tables(db):
    assert parsed(db.sql("""CREATE TABLE "<t>" (n INT, "a&b" TEXT)"""))[1].text == "Done"
    db.insert("<t>", [(1, "x")])
    db.sql('CREATE VIEW v AS SELECT n FROM "<t>"')
    assert parsed(db)[0][1:] == [["<t>", "table", "1", "n, a&b"], ["v", "view", "", "n"]]
    db.close()
    assert "closed" in parsed(db)[1].text
