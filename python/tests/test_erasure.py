"""After VACUUM RETAIN 0 HOURS, no stored byte and no decoded file holds what was deleted."""

import io
import os
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_s3 import bucket  # noqa: F401

import fulmar

# They sort first and last, so that they are bounds in zone maps.
SECRETS = ["!secret-that-is-too-long-to-be-inlined", "~secret"]
CREATE = "CREATE TABLE t (id BIGINT, name TEXT, tags TEXT[], city TEXT) WITH ({})"
DELETE = "DELETE FROM t WHERE id < 0"


class Folder:
    def __init__(self, path):
        self.url, self.path = str(path), path

    def objects(self):
        files = (path for path in self.path.rglob("*") if path.is_file())
        return {str(path.relative_to(self.path)): path.read_bytes() for path in files}

    def put(self, name, contents):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(contents)


class Bucket:
    def __init__(self, client, name):
        self.url, self.client, self.name = f"s3://{name}", client, name

    def objects(self):
        keys = [item["Key"] for item in self.client.list_objects_v2(Bucket=self.name)["Contents"]]
        return {
            key: self.client.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys
        }

    def put(self, name, contents):
        self.client.put_object(Bucket=self.name, Key=name, Body=contents)


@pytest.fixture(params=["folder", "s3"])
def place(request, tmp_path):
    if request.param == "folder":
        return Folder(tmp_path / "db")
    return Bucket(*request.getfixturevalue("bucket"))


def leaks(place):
    """The names of the objects that hold a secret."""
    found = []
    for name, contents in place.objects().items():
        if name.endswith(".parquet"):
            contents += str(pq.read_table(io.BytesIO(contents)).to_pydict()).encode()
        if b"secret" in contents:
            found.append(name)
    return found


def rows(secret_in=("name", "tags", "city")):
    def column(name, plain):
        return (SECRETS if name in secret_in else plain[:2]) + plain

    plain = [f"plain text that is not inlined {n % 2}" for n in range(50)]
    return pa.table(
        {
            "id": range(-2, 50),
            "name": column("name", plain),
            "tags": [[tag] for tag in column("tags", plain)],
            "city": column("city", plain),
        }
    )


def vacuum(db):
    said = db.sql("VACUUM RETAIN 0 HOURS").fetchall()
    assert said[-1][0] == "out of reach" and "backups" in said[-1][2]
    return [row for row in said[:-1] if row[0] not in ("rewritten", "deleted")]


@pytest.mark.parametrize("before", ["SELECT 1", "CHECKPOINT", "OPTIMIZE TABLE t"])
@pytest.mark.parametrize(
    ("removal", "left"),
    [
        (DELETE, 50),
        ("UPDATE t SET name = 'x', tags = NULL, city = 'y' WHERE id < 0", 52),
        ("TRUNCATE t", 0),
        ("DROP TABLE t", None),
    ],
    ids=["delete", "update", "truncate", "drop"],
)
def test_rows(place, before, removal, left):
    with fulmar.connect(place.url) as db, fulmar.connect(place.url) as idle:
        db.sql(CREATE.format("sort_by = 'name', partition_by = 'city'"))
        db.insert("t", rows())
        db.sql(before)
        assert db.sql("SELECT id FROM t WHERE array_has(tags, '~secret')").fetchall() == [(-1,)]
        db.sql(removal)
        assert leaks(place)
        assert vacuum(db) == []
        assert leaks(place) == []
        if left is not None:
            assert idle.sql("SELECT count(*) FROM t").fetchall() == [(left,)]
    assert leaks(place) == []


@pytest.mark.parametrize("before", ["SELECT 1", "CHECKPOINT"])
def test_a_dropped_column(place, before):
    with fulmar.connect(place.url) as db:
        db.sql(CREATE.format("partition_by = 'name'"))
        db.insert("t", rows(secret_in=["name", "tags"]))
        db.sql(before)
        db.sql("ALTER TABLE t RESET (partition_by)")
        db.sql("ALTER TABLE t DROP COLUMN name, DROP COLUMN tags")
        assert leaks(place)
        assert (vacuum(db), leaks(place)) == ([], [])
        assert db.sql("SELECT count(city) FROM t").fetchall() == [(52,)]


def test_the_values_that_a_change_of_type_replaced(place):
    with fulmar.connect(place.url) as db:
        db.sql(CREATE.format("partition_by = 'name'"))
        db.insert("t", rows(secret_in=["name", "tags"]))
        db.sql("ALTER TABLE t ALTER name TYPE INT USING length(name), ALTER tags TYPE INT USING 0")
        assert leaks(place)
        assert (vacuum(db), leaks(place)) == ([], [])
        assert db.sql("SELECT count(city) FROM t").fetchall() == [(52,)]


def test_the_values_that_an_upsert_replaced(place):
    with fulmar.connect(place.url) as db:
        db.sql("CREATE TABLE t (id BIGINT, name TEXT) WITH (key = 'id')")
        db.insert("t", [(n, SECRETS[n] if n < 2 else "kept") for n in range(100)])
        db.sql("CHECKPOINT")
        db.insert("t", [(0, "new"), (1, "new")])
        assert leaks(place)
        db.sql("VACUUM RETAIN 0 HOURS")
        assert not leaks(place)
        names = db.sql("SELECT name, count(*) FROM t GROUP BY 1 ORDER BY 1").fetchall()
        assert names == [("kept", 98), ("new", 2)]


def test_what_a_killed_writer_left(place):
    with fulmar.connect(place.url) as db:
        db.sql(CREATE.format("sort_by = 'id'"))
        body = io.BytesIO()
        pq.write_table(rows(), body)
        name = uuid.UUID("01800000-0000-7000-8000-000000000000").hex
        place.put(f"data/1/{name}.parquet", body.getvalue())
        place.put(f"indexes/{name}-3-0.postings", b"secret")
        if isinstance(place, Folder):
            place.put(f".staging/{uuid.uuid4()}", b"secret")
        assert (vacuum(db), leaks(place)) == ([], [])


def test_the_error_of_a_transform(place):
    with fulmar.connect(place.url) as db:
        query = "SELECT CAST(name AS BIGINT) AS id, name, tags, city FROM rows WHERE id < 0"
        db.sql(CREATE.format(f"compact_with = '{query}'"))
        db.insert("t", rows())
        with pytest.raises(fulmar.Error, match="secret"):
            db.sql("OPTIMIZE TABLE t")
        db.sql(DELETE)
        assert (vacuum(db), leaks(place)) == ([], [])


def test_a_registered_file_is_named_and_its_entry_is_scrubbed(place, tmp_path):
    theirs = tmp_path / "theirs.parquet"
    pq.write_table(rows(), theirs)
    contents = theirs.read_bytes()
    with fulmar.connect(place.url) as db:
        db.sql(CREATE.format("sort_by = 'id'"))
        db.sql(f"ALTER TABLE t ADD FILES '{theirs}'")
        for _ in range(3):
            db.sql("SELECT id FROM t WHERE array_has(tags, '~secret')").fetchall()
        db.sql(DELETE)
        assert leaks(place)
        assert (vacuum(db), leaks(place)) == ([("registered", 1, str(theirs))], [])
        assert db.sql("SELECT count(*) FROM t WHERE name > ' '").fetchall() == [(50,)]
    assert theirs.read_bytes() == contents


def test_history_is_kept_while_another_process_may_need_it(place):
    with fulmar.connect(place.url) as db, fulmar.connect(place.url):
        db.sql(CREATE.format("sort_by = 'id'"))
        db.insert("t", rows())
        db.sql("CHECKPOINT")
        db.sql(DELETE)
        said = {outcome: files for outcome, files, _ in db.sql("VACUUM t").fetchall()}
        assert (said["rewritten"], said["deleted"], said["retained"]) == (1, 0, 1)
        assert leaks(place)


@pytest.mark.parametrize("lost", ["own", "registered"])
def test_a_lost_file_holds_up_no_other(tmp_path, lost):
    place, theirs = Folder(tmp_path / "db"), tmp_path / "theirs.parquet"
    pq.write_table(rows(), theirs)
    with fulmar.connect(place.url) as db:
        for name in "tu":
            db.sql(CREATE.replace(" t ", f" {name} ").format("sort_by = 'id'"))
            for data in [rows(secret_in=[]), rows()]:
                db.insert(name, data)
                db.sql("CHECKPOINT")
        db.sql(f"ALTER TABLE t ADD FILES '{theirs}'")
        db.sql(DELETE)
        db.sql("DELETE FROM u WHERE id < 0")
        own = "SELECT min(path) FROM system.files WHERE NOT registered GROUP BY table_name"
        paths = [path for (path,) in db.sql(own).fetchall()] if lost == "own" else [theirs]
    for path in paths:
        os.remove(path)
    with fulmar.connect(place.url) as db:
        with pytest.raises(fulmar.Error, match=r"`t`.*has done the rest.*\.parquet"):
            db.sql("VACUUM RETAIN 0 HOURS")
        assert leaks(place) == []


def test_other_tables_with_deleted_rows_are_mentioned(place):
    with fulmar.connect(place.url) as db:
        db.sql(CREATE.format("sort_by = 'id'"))
        db.sql("CREATE TABLE u (id BIGINT)")
        db.insert("t", rows())
        db.sql("CHECKPOINT")
        db.sql(DELETE)
        for table, files in [("u", 1), ("t", None), ("u", None)]:
            said = db.sql(f"VACUUM {table} RETAIN 0 HOURS").fetchall()
            assert {outcome: n for outcome, n, _ in said}.get("other tables") == files
