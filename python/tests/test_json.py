"""JSON access, against Python's parser and ClickHouse, and with its shortcuts on and off."""

import json
import random
import re

import chdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fulmar

KEYS = ["plan", "n", "tags", "é/ü", 'q"\\']
LEAVES = ["pro", "free", "12", "", "a/b", 'say "pro"', "é🐦", "\n", 12, -7, 1.5, True, False, None]


def value(rng, depth):
    kind = rng.random() if depth else 1
    if kind < 0.15:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return members(rng, depth - 1) if kind < 0.3 else rng.choice(LEAVES)


def members(rng, depth):
    return {key: value(rng, depth) for key in rng.sample(KEYS, rng.randrange(4))}


def spelt(rng, document):
    """In one of the ways that JSON allows."""
    commas = rng.choice([(",", ":"), (" , ", " :\t")])
    text = json.dumps(document, ensure_ascii=rng.random() < 0.1, separators=commas)
    if rng.random() < 0.1:
        text = text.replace("pro", "pr\\u006f").replace("plan", "pl\\u0061n").replace("/", "\\/")
    return text


def documents(count):
    rng = random.Random(count)
    texts = [spelt(rng, {"id": rng.random(), **members(rng, 2)}) for _ in range(count)]
    return [None if rng.random() < 0.05 else text for text in texts]


def column(db, sql, params=None):
    return [row[0] for row in db.sql(sql, params).fetchall()]


def load(db, texts):
    db.sql("CREATE TABLE t (id BIGINT, doc JSON)")
    db.insert("t", pa.table({"id": range(len(texts)), "doc": texts}))
    db.sql("OPTIMIZE TABLE t")


MISSING = object()


def at(text, path):
    found = MISSING if text is None else json.loads(text)
    for step in path:
        if not isinstance(found, dict if isinstance(step, str) else list):
            return MISSING
        try:
            found = found[step]
        except LookupError:
            return MISSING
    return found


def quoted(step):
    return f"'{step}'" if isinstance(step, str) else str(step)


PATHS = [[key] for key in KEYS] + [["tags", 0], ["tags", -1, "plan"], ["n", "plan"], [0]]


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_paths_agree_with_pythons_parser(db, path):
    texts = documents(1500)
    load(db, texts)
    steps, chain = ", ".join(map(quoted, path)), " -> ".join(["doc", *map(quoted, path[:-1])])
    last = quoted(path[-1])
    rows = db.sql(
        f"SELECT {chain} -> {last}, {chain} ->> {last}, json_exists(doc, {steps}), "
        f"json_keys(doc, {steps}), json_length(doc, {steps}) FROM t ORDER BY id"
    )
    for text, (raw, plain, exists, keys, length) in zip(texts, rows.fetchall(), strict=True):
        wanted = at(text, path)
        assert (MISSING if raw is None else json.loads(raw)) == wanted
        assert plain == (wanted if isinstance(wanted, str) else None if wanted is None else raw)
        assert exists == (None if text is None else wanted is not MISSING)
        assert keys == (list(wanted) if isinstance(wanted, dict) else None)
        assert length == (len(wanted) if isinstance(wanted, dict | list) else None)


def test_getters_agree_with_clickhouse(db, tmp_path):
    texts = [text or "{}" for text in documents(2000)]
    load(db, texts)
    pq.write_table(pa.table({"id": range(len(texts)), "doc": texts}), tmp_path / "t.parquet")
    pairs = {
        "json_exists(doc, 'plan')": "JSONHas(doc, 'plan')::Bool",
        "json_length(doc)": "JSONLength(doc)",
        "json_keys(doc)": "JSONExtractKeys(assumeNotNull(doc))",
        "json_valid(left(doc, 60))": "isValidJSON(leftUTF8(doc, 60))::Bool",
        "CASE json_typeof(doc, 'plan') WHEN 'string' THEN doc ->> 'plan' END": (
            "if(JSONType(doc, 'plan') = 'String', JSONExtractString(doc, 'plan'), NULL)"
        ),
        "CASE json_typeof(doc, 'tags', -1) WHEN 'number' THEN json_get_float(doc, 'tags', -1) END": (
            "if(JSONType(doc, 'tags') = 'Array' AND JSONType(doc, 'tags', -1) IN ('Int64', 'Double'),"
            " JSONExtractFloat(doc, 'tags', -1), NULL)"
        ),
    }
    for ours, theirs in pairs.items():
        sql = f"SELECT {theirs} FROM file('{tmp_path}/t.parquet') ORDER BY id"
        wanted = chdb.query(sql, "ArrowTable").column(0).to_pylist()
        assert column(db, f"SELECT {ours} FROM t ORDER BY id") == wanted, ours


SIEVED = [
    "doc ->> 'plan' = 'pro'",
    "'a/b' = doc ->> 'plan'",
    "doc ->> 'plan' = 'é🐦'",
    "doc ->> 'plan' = ''",
    "doc ->> 'plan' = 'true'",
    "doc ->> 'plan' = '[]'",
    "doc ->> 'plan' = 'say \"pro\"'",
    "doc -> 'tags' ->> 0 = '-7'",
    "NOT (doc ->> 'plan' <> 'free')",
    "doc ->> 'plan' <> 'pro'",
    "doc ->> 'plan' LIKE '%ro%'",
    "doc ->> 'plan' NOT IN ('pro', 'free', '12', 'x')",
    "doc -> 'plan' = '\"pro\"'",
    "doc -> 'tags' ->> '0' IS NOT NULL",
    "json_exists(doc, 'é/ü')",
    "json_get_int(doc, 'n') > 3",
    "TRY_CAST(doc ->> 'n' AS DOUBLE) < 3",
]
UNSIEVED = [
    "doc ->> 'plan' IS NULL",
    "NOT json_exists(doc, 'plan')",
    "json_exists(doc, 'plan') = false",
    "doc ->> 'plan' IS DISTINCT FROM 'pro'",
    "coalesce(doc ->> 'plan', 'pro') = 'pro'",
]


def counter(db, sql, name):
    text = "\n".join(row[-1] for row in db.sql(f"EXPLAIN ANALYZE {sql}").fetchall())
    return re.search(rf"\b{name}=([\d.]+)", text)


@pytest.fixture(params=["fsst", "dictionary"])
def encoded(request, tmp_path):
    with fulmar.connect(tmp_path, {"fulmar.encoding": request.param}) as db:
        yield db


def test_filters_keep_the_same_rows_without_their_shortcuts(encoded):
    db, texts = encoded, documents(3000)
    load(db, [text[: len(text) // 2] for text in texts[:200] if text] + texts)
    for test in SIEVED + UNSIEVED:
        # With few rows, a dictionary's entries are searched and not all evaluated.
        sql = f"SELECT id FROM t WHERE id < 2500 AND {test} ORDER BY id"
        db.sql("SET fulmar.encoded_filters = false")
        plain = column(db, sql)
        db.sql("SET fulmar.encoded_filters = true")
        assert plain and all(column(db, sql) == plain for _ in range(3)), test
        assert bool(counter(db, sql, "rows_skipped_by_substrings")) == (test in SIEVED), test


def test_a_document_that_repeats_is_read_once(db):
    load(db, ['{"plan": "pro"}', '{"plan": "free"}', None] * 5000)
    sql = "SELECT count(*) FROM t WHERE doc ->> 'plan' = ?"
    assert [column(db, sql, [plan]) for plan in ["pro", "x", "free"] * 2] == [
        [5000],
        [0],
        [5000],
    ] * 2
    sql = sql.replace("?", "'pro'")
    assert counter(db, sql, "cells_evaluated")[1] == "3"
    assert not counter(db, sql, "rows_evaluated")


def test_kept_plans_tell_keys_and_values_apart(db):
    load(db, ['{"a": "1", "b": [5, 6]}', '{"a": "2", "c": "1"}'])
    for _ in range(3):
        for key, text, ids in [("a", "1", [0]), ("a", "2", [1]), ("c", "1", [1]), ("c", "2", [])]:
            assert column(db, f"SELECT id FROM t WHERE doc ->> '{key}' = '{text}'") == ids
            assert column(db, "SELECT id FROM t WHERE doc ->> ? = ?", [key, text]) == ids
        for index, item in enumerate(["5", "6", None]):
            assert column(db, "SELECT doc -> 'b' ->> ? FROM t WHERE id = 0", [index]) == [item]


def test_a_step_can_follow_one_that_is_grouped_by(db):
    load(db, ['{"a": [1]}', '{"a": [1], "b": 2}', "{}"])
    sql = "SELECT doc -> 'a' ->> 0, count(*) FROM t GROUP BY doc -> 'a' ORDER BY 2"
    assert db.sql(sql).fetchall() == [(None, 1), ("1", 2)]
    assert column(db, "SELECT json_exists(doc -> 'a', 1) FROM t ORDER BY id") == [
        False,
        False,
        None,
    ]


DEEP = "[" * 100_000 + "]" * 100_000


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("""'id ' || '{"a": "b"}' ->> 'a'""", "id b"),
        ("""NOT '{"a": "b"}' ->> 'a' IN ('c')""", True),
        ("""'{"a": "5"}' ->> 'a' BETWEEN '4' AND '6'""", True),
        ("""('{"a": "12"}' ->> 'a')::INT""", 12),
        ("""('{"a": 9223372036854775807}' ->> 'a')::BIGINT""", 2**63 - 1),
        ("""json_get_int('[9223372036854775808]', 0)""", None),
        ("""json_get_int('[9007199254740993.0]', 0)""", 2**53 + 1),
        ("""json_get_float('["-nan"]', 0) > 1""", True),
        ("""json_get_bool('[true]', 0::TINYINT)""", True),
        ("""'{"a": "{\\"b\\": 1}"}' ->> 'a' ->> 'b'""", "1"),
        ("""'{"a": "{\\"b\\": 1}"}' -> 'a' ->> 'b'""", None),
        ("""'{"a": 1}' -> NULL""", None),
        ("""NULL ->> 'a'""", None),
        ("""arrow_cast('[1]', 'Dictionary(Int8, Utf8)') ->> 0""", "1"),
        ("""arrow_cast('[1]', 'LargeUtf8') ->> 0""", "1"),
        ("""{'a': [1, NULL], 'b': 'x'} -> 'a'""", "[1,null]"),
        (
            """{'a': 1.5, 'b': 'x
y'}::JSON""",
            '{"a":1.5,"b":"x\\ny"}',
        ),
        ("""to_json('a"b')""", '"a\\"b"'),
        ("""to_json(NULL)""", None),
        ("""' {"a": 1} '::JSONB""", ' {"a": 1} '),
        ("""TRY_CAST('{"a": 1} x' AS JSON)""", None),
        (f"json_valid('{DEEP}')", False),
    ],
    ids=lambda it: str(it)[:40],
)
def test_expressions(db, expression, wanted):
    assert column(db, f"SELECT {expression} AS it") == [wanted]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("'{'::JSON", "is not JSON"),
        ("5 ->> 'a'", "convert it with to_json"),
        ("'[]' -> 1.5", "text or an integer"),
        ("'[]' #> 'a'", "write the path"),
        ("json_exists('[]')", "keys and indexes"),
    ],
)
def test_mistakes_are_explained(db, expression, message):
    with pytest.raises(fulmar.Error, match=message):
        db.sql(f"SELECT {expression}").fetchall()


def test_nested_objects_of_a_file_are_read_as_text_or_as_structs(db, tmp_path):
    (tmp_path / "e.jsonl").write_text('{"id":1,"p":{"a":{"b":[7]}}}\n{"id":2,"p":null}\n{"id":3}\n')
    db.sql(f"CREATE TABLE inferred AS SELECT * FROM '{tmp_path}/e.jsonl'")
    db.sql("CREATE TABLE declared (id INT, p JSONB)")
    db.sql(f"COPY declared FROM '{tmp_path}/e.jsonl'")
    for table in ["inferred", "declared"]:
        sql = f"SELECT p -> 'a' -> 'b' ->> 0 FROM {table} ORDER BY id"
        assert column(db, sql) == ["7", None, None]


def test_stored_queries_keep_their_meaning(db):
    kept = "SELECT * FROM rows WHERE doc ->> ''plan'' = ''pro''"
    db.sql(f"CREATE TABLE t (doc JSON) WITH (compact_with = '{kept}')")
    db.sql("CREATE VIEW large AS SELECT doc ->> 'n' AS n FROM t WHERE (doc ->> 'n')::INT > 3")
    db.sql("""INSERT INTO t VALUES ('{"plan":"pro","n":4}'), ('{"n":5}'), ('{"plan":"pro"}')""")
    db.sql("OPTIMIZE TABLE t")
    assert column(db, "SELECT n FROM large") == ["4"]


def test_a_path_operator_needs_no_space(db):
    query = """SELECT doc#>>'{a,0}', doc#>'{a}' FROM (VALUES ('{"a":["x"]}')) AS v (doc)"""
    assert db.sql(query).fetchall() == [("x", '["x"]')]
