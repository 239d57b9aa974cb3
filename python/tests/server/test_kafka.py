"""Kafka sources in a server: Avro, TLS, SASL, and being killed."""

import datetime
import decimal
import json
import random
import signal
import time
import uuid

import psycopg
import pytest
from kafka_rig import Broker, Gate, Registry, server_tls

import fulmar


@pytest.fixture
def broker():
    return Broker()


@pytest.fixture
def registry():
    with Registry() as started:
        yield started


def allowing(*places):
    return [f"--allow-path={place}" for place in places]


def create(server, columns, address, **options):
    options = "".join(f", {name} = '{value}'" for name, value in options.items())
    server.sql(f"CREATE TABLE t ({columns})")
    server.sql(f"CREATE SOURCE s INTO t WITH (kafka = '{address}', topic = 'clicks'{options})")


def until(server, query, wanted):
    deadline = time.monotonic() + 60
    while (found := server.sql(query)) != wanted:
        errors = "SELECT error FROM system.sources UNION SELECT error FROM s_dead_letters"
        assert time.monotonic() < deadline, f"{found} {server.sql(errors)}"
        time.sleep(0.02)


def until_error(server, words):
    query = f"SELECT state, error ILIKE '%{words}%' FROM system.sources"
    until(server, query, [["retrying", True]])


@pytest.fixture
def avro_server(start_server, broker, registry):
    def start(columns):
        server = start_server(*allowing(f"kafka://{broker.address}", registry.url))
        create(server, columns, broker.address, format="avro", schema_registry=registry.url)
        return server

    return start


def test_a_killed_server_lands_each_message_once(start_server, broker):
    flags, chance, sent = allowing(f"kafka://{broker.address}"), random.Random(5), 0
    broker.send([None])
    server = start_server(*flags)
    create(server, "n BIGINT", broker.address)
    for life in range(8):
        until(server, "SELECT rows + dead_letters FROM system.sources", [[sent]])
        for _ in range(chance.randint(1, 30)):
            numbers, sent = range(sent, sent + 200), sent + 200
            payloads = [json.dumps({"n": n if n % 100 else "bad"}) for n in numbers]
            broker.send(payloads, chance.randrange(4))
        if life % 3 == 2:
            server.sql("CHECKPOINT")
        time.sleep(chance.random() * 0.06)
        server.stop(signal.SIGKILL)
        server = start_server(*flags, db=server.db)
    until(server, "SELECT rows + dead_letters, lag FROM system.sources", [[sent, 0]])
    assert server.sql("SELECT count(*), count(DISTINCT n) FROM t") == [[sent * 99 // 100] * 2]
    letters = "SELECT count(*), count(DISTINCT kafka_offset * 4 + kafka_partition)"
    assert server.sql(f"{letters} FROM s_dead_letters") == [[sent // 100] * 2]
    assert server.stop() == 0


def test_messages_that_were_read_but_not_written_are_read_again(
    start_server, avro_server, broker, registry
):
    registry.add(1, {"n": "long"})
    registry.awake.clear()
    broker.send([registry.encode(1, n=n) for n in range(50)])
    server = avro_server("n BIGINT")
    for how, status in [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)]:
        server.wait_until(lambda: registry.asked)
        assert server.stop(how) == status
        registry.asked.clear()
        server = start_server(db=server.db)
    registry.awake.set()
    until(server, "SELECT count(*), count(DISTINCT n) FROM t", [[50, 50]])


def test_avro_schemas_evolve_and_refer_to_others(avro_server, broker, registry):
    place = {"type": "record", "name": "shop.Place", "fields": [{"name": "city", "type": "string"}]}
    registry.add(1, {"n": "int"})
    fields = {
        "kind": {"type": "enum", "name": "Kind", "symbols": ["view", "buy"]},
        "n": "long",
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "id": {"type": "string", "logicalType": "uuid"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
        "tags": {"type": "array", "items": "string"},
        "home": ["null", "Place"],
        "work": "shop.Place",
    }
    registry.add(2, fields, {"shop.Place": place})
    new = {
        "kind": "buy",
        "at": datetime.datetime(2026, 1, 31, 12, tzinfo=datetime.timezone.utc),
        "id": uuid.UUID(int=1),
        "price": decimal.Decimal("12.50"),
        "tags": ["a"],
        "home": None,
        "work": {"city": "Oslo"},
    }
    broker.send([registry.encode(1 + n % 2, n=n, **new) for n in range(100)])
    server = avro_server(
        "n BIGINT, kind TEXT DEFAULT 'old', at TIMESTAMP, id TEXT, price DECIMAL(10, 2), "
        "tags TEXT[], home STRUCT<city TEXT>, work STRUCT<city TEXT>"
    )
    until(server, "SELECT rows, dead_letters FROM system.sources", [[100, 0]])
    columns = "kind, at::TEXT, id, price::TEXT, tags, home, work['city']"
    assert server.sql(f"SELECT {columns} FROM t WHERE n < 2 ORDER BY n") == [
        ["old", None, None, None, None, None, None],
        ["buy", "2026-01-31T12:00:00", str(new["id"]), "12.50", ["a"], None, "Oslo"],
    ]
    broker.send([registry.encode(1, n=100)])
    until(server, "SELECT count(DISTINCT n) FROM t", [[101]])
    assert len(registry.asked) == 3


def test_bad_avro_leaves_its_neighbours_alone(avro_server, broker, registry):
    registry.add(1, {"n": "long", "label": "string"})
    registry.add(2, {"n": "long", "extra": "int"})
    registry.add(3, {"n": "long", "label": {"type": "array", "items": "null"}})
    registry.entries["/schemas/ids/4"] = {"schema": "message A {}", "schemaType": "PROTOBUF"}
    whole = registry.encode(1, n=-1, label="bad")
    bad = [
        (whole[:-1], None, "cut short"),
        (whole[:5], None, "cut short"),
        (whole + b"x", None, "bytes after"),
        (whole + whole[:5], None, "bytes after"),
        (whole + whole, None, "bytes after"),
        (whole[:-1] + b"\xff", None, "UTF"),
        (b'{"n": 1}', None, "zero byte"),
        (b"\0\0\0\0\x63\x02", None, "no schema 99"),
        (registry.encode(1, n=2**40, label=""), "n", "does not fit"),
        (registry.encode(2, n=-1, extra=1), "extra", "no column"),
        (b"\0\0\0\0\x03\x02\xfe\xff\xff\xff\x0f\0", None, "hold nothing"),
        (b"\0\0\0\0\x04\x02", None, "PROTOBUF"),
    ]
    for n, (payload, _, _) in enumerate(bad):
        broker.send([payload, registry.encode(1, n=n, label=f"good {n}")])
    server = avro_server("n INT, label TEXT")
    until(server, "SELECT * FROM t ORDER BY n", [[n, f"good {n}"] for n in range(len(bad))])
    letters = (
        "SELECT encode(payload, 'hex'), field, error FROM s_dead_letters ORDER BY kafka_offset"
    )
    for (payload, field, words), letter in zip(bad, server.sql(letters), strict=True):
        assert letter[:2] == [payload.hex(), field] and words in letter[2], letter


def test_a_registry_that_is_down_holds_the_source_up(avro_server, broker, registry):
    registry.add(1, {"n": "long"})
    broker.send([registry.encode(1, n=n) for n in range(5)])
    registry.status = 503
    server = avro_server("n BIGINT")
    until_error(server, "503")
    # Without the registry's own code, this says nothing about the schema.
    registry.status = 404
    until_error(server, "404")
    until(server, "SELECT lag, rows, dead_letters FROM system.sources", [[5, 0, 0]])
    registry.status = None
    until(server, "SELECT state, rows, error FROM system.sources", [["running", 5, None]])


def test_a_registry_with_mutual_tls_and_a_login(start_server, broker, certificates, tmp_path):
    with Registry(server_tls(certificates), "ann:hunter2") as registry:
        registry.add(1, {"n": "long"})
        broker.send([registry.encode(1, n=7)])
        flags = allowing(f"kafka://{broker.address}", registry.url, certificates, tmp_path)
        server = start_server(*flags)
        create(server, "n BIGINT", broker.address, format="avro", schema_registry=registry.url)
        until_error(server, "certificate")
        server.sql(
            f"ALTER SOURCE s SET (registry_ca = '{certificates}/ca.pem', registry_cert = "
            f"'{certificates}/cert.pem', registry_key = '{certificates}/key.pem')"
        )
        until_error(server, "401")
        (tmp_path / "word").write_text("hunter2\n")
        login = f"registry_username = 'ann', registry_password_file = '{tmp_path}/word'"
        server.sql(f"ALTER SOURCE s SET ({login})")
        until(server, "SELECT n FROM t", [[7]])


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl(start_server, broker, certificates, mechanism):
    has_tls = mechanism != "SCRAM-SHA-256"
    broker.send(['{"n": 7}'])
    with Gate(broker, has_tls and server_tls(certificates), mechanism, "hunter2") as gate:
        flags = allowing(f"kafka://{gate.address}", certificates)
        server = start_server(*flags, env={"FULMAR_LOG_LEVEL": "debug"})
        files = {f"tls_{name}": certificates / f"{name}.pem" for name in ["ca", "cert", "key"]}
        login = {"sasl_mechanism": mechanism, "sasl_username": "ann", "sasl_password": "hunter1"}
        create(server, "n BIGINT", gate.address, **login, **(files if has_tls else {}))
        until_error(server, "SASL authentication error")
        shown = server.sql("SHOW SOURCES")
        server.sql("ALTER SOURCE s SET (sasl_password = 'hunter2')")
        until(server, "SELECT n FROM t", [[7]])
        shown += server.sql("SHOW SOURCES") + server.sql("SELECT * FROM system.queries")
        assert server.stop() == 0
        assert "hunter" not in str(shown) + server.log.read_text()


def test_each_side_checks_the_others_certificate(start_server, broker, certificates):
    broker.send(['{"n": 7}'])
    with Gate(broker, server_tls(certificates), None, None) as gate:
        server = start_server(*allowing(f"kafka://{gate.address}", certificates))
        create(server, "n BIGINT", gate.address, tls="true")
        until_error(server, "certificate verify failed")
        server.sql(f"ALTER SOURCE s SET (tls_ca = '{certificates}/ca.pem')")
        until_error(server, "certificate required")
        identity = f"tls_cert = '{certificates}/cert.pem', tls_key = '{certificates}/key.pem'"
        server.sql(f"ALTER SOURCE s SET ({identity})")
        until(server, "SELECT n FROM t", [[7]])


def test_command_tags_and_metrics(start_server, broker):
    broker.send(['{"n": 7}'])
    server = start_server(*allowing(f"kafka://{broker.address}"))
    server.sql("CREATE TABLE t (n BIGINT)")
    login = {"user": "admin", "password": server.password, "port": server.postgres_port}
    with psycopg.connect(host=server.host, **login) as connection:
        source, options = '"a""b"', f"kafka = '{broker.address}', topic = 'clicks'"
        created = connection.execute(
            f"CREATE SOURCE {source} INTO t WITH ({options})", prepare=True
        )
        assert created.statusmessage == "CREATE SOURCE"
        connection.commit()
        until(server, "SELECT rows, lag FROM system.sources", [[1, 0]])
        assert connection.execute("SHOW SOURCES", prepare=True).fetchone()[:2] == ('a"b', "t")
        client = server.http()
        client.request("GET", "/metrics", headers={"Authorization": server.basic()})
        metrics = client.getresponse().read().decode()
        client.close()
        assert 'fulmar_source_messages_total{source="a\\"b",outcome="row"} 1' in metrics
        assert 'fulmar_source_lag{source="a\\"b"} 0' in metrics
        assert connection.execute(f"ALTER SOURCE {source} PAUSE").statusmessage == "ALTER SOURCE"
        assert connection.execute(f"DROP SOURCE {source}").statusmessage == "DROP SOURCE"


def test_an_embedded_database_runs_its_sources_once_it_writes(tmp_path, broker):
    broker.send(['{"n": 7}'])
    with fulmar.connect(tmp_path / "db") as db:
        db.sql("CREATE TABLE t (n BIGINT)")
        db.sql(f"CREATE SOURCE s INTO t WITH (kafka = '{broker.address}', topic = 'clicks')")
    broker.send(['{"n": 8}'])
    with fulmar.connect(tmp_path / "db") as reader, fulmar.connect(tmp_path / "db") as writer:
        assert reader.sql("SELECT state FROM system.sources").fetchall() == [("standby",)]
        writer.sql("ALTER SOURCE s RESUME")
        deadline = time.monotonic() + 15
        while reader.sql("SELECT n FROM t ORDER BY n").fetchall() != [(7,), (8,)]:
            assert time.monotonic() < deadline
            time.sleep(0.02)
