"""What Postgres's tools learn from pg_catalog and information_schema."""

import os
from pathlib import Path

import psycopg
import pytest
import sqlalchemy
from postgres_clients import connect, login, psql, run, sqlstate

JDBC_DRIVER = os.environ.get("FULMAR_JDBC_DRIVER", "/usr/share/java/postgresql.jar")
COLUMNS = ["id", "price", "at", "tags", "Name"]


@pytest.fixture(scope="module")
def reader(server):
    """A user who may see one table and one view."""
    user = server.user()
    server.sql(
        "CREATE TABLE shown (id BIGINT NOT NULL, price DECIMAL(10, 2) DEFAULT 1.5,"
        ' at TIMESTAMPTZ, tags TEXT[], "Name" TEXT)'
    )
    server.sql("CREATE VIEW shown_view AS SELECT id FROM shown")
    server.sql("CREATE TABLE hidden (secret INT)")
    for name in ["shown", "shown_view"]:
        server.sql(f"GRANT SELECT ON {name} TO {user}")
    return user


@pytest.fixture
def pg(server, reader):
    with connect(server, reader) as connection:
        yield connection


def test_psql_describes(server, reader):
    def show(command):
        return psql(server, command, user=reader)

    assert show("\\d") == ["public|shown|table|admin", "public|shown_view|view|admin"]
    assert show("\\dt sh*") == ["public|shown|table|admin"]
    assert show("\\d shown") == [
        "id|bigint||not null|",
        "price|numeric(10,2)|||'1.5'",
        "at|timestamp with time zone|||",
        "tags|text[]|||",
        "Name|text|||",
    ]
    assert show("\\dn") == ["public|admin"]
    assert show("\\l")[0].startswith("fulmar|admin|UTF8|")
    assert show("\\du") == [f"{reader}||{{}}"]
    assert "admin|Superuser, Create role|{}" in psql(server, "\\du")
    assert show("\\di\n\\df\n\\dx\n\\ds\n\\dm\n\\dT\n\\dD") == []
    assert len(show("\\d+ shown\n\\dt+\n\\l+\n\\dn+\n\\dp")) == 10
    assert "SELECT id FROM shown" in run(server, "psql", "-Xc", "\\d+ shown_view", user=reader)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_sqlalchemy_reflects(server, reader, driver):
    details = login(server, reader)
    url = sqlalchemy.URL.create(f"postgresql+{driver}", details.pop("user"), **details)
    engine = sqlalchemy.create_engine(url)
    metadata, inspector = sqlalchemy.MetaData(), sqlalchemy.inspect(engine)
    metadata.reflect(engine, views=True)
    assert sorted(metadata.tables) == ["shown", "shown_view"]
    table = metadata.tables["shown"]
    assert [(c.name, c.type.compile(engine.dialect), c.nullable) for c in table.columns] == [
        ("id", "BIGINT", False),
        ("price", "NUMERIC(10, 2)", True),
        ("at", "TIMESTAMP WITH TIME ZONE", True),
        ("tags", "TEXT[]", True),
        ("Name", "TEXT", True),
    ]
    assert inspector.get_schema_names() == ["information_schema", "public"]
    assert inspector.get_view_definition("shown_view") == "SELECT id FROM shown"
    assert inspector.has_table("shown") and not inspector.has_table("hidden")
    with engine.connect() as connection:
        assert connection.execute(table.select().where(table.c.id == 1).limit(5)).all() == []
    engine.dispose()


def test_jdbc(server, reader):
    program = Path(__file__).with_name("Jdbc.java")
    table = server.table("n INT, at TIMESTAMP, zoned TIMESTAMPTZ, day DATE, price DECIMAL(9, 2)")
    flags = ["-XX:TieredStopAtLevel=1", "-Duser.timezone=GMT+09:00", "-cp", JDBC_DRIVER]
    assert run(server, "java", *flags, program, table).splitlines() == [
        "schemas: information_schema pg_catalog public",
        "catalogs: fulmar",
        "tables: shown/TABLE shown_view/VIEW",
        "columns: id/int8/19/NO price/numeric/10/YES at/timestamptz/35/YES"
        " tags/_text/2147483647/YES Name/text/2147483647/YES",
        "keys and indexes:",
        "has types: true",
        "inserted: 20",
        *["7/2025-01-02 03:04:05.5/2025-01-02 03:04:05.5/2025-01-02/12.30"] * 2,
        "fetched: 20",
        "error: 25006",
    ]
    assert server.sql(f"SELECT DISTINCT date_part('hour', zoned) FROM {table}") == [[18]]


# Queries of the shapes that these tools send, and the first column of the answer.
TOOLS = {
    "grafana's version": (
        "SELECT current_setting('server_version_num')::int/100 AS version",
        [1500],
    ),
    "grafana's extensions": ("SELECT extversion FROM pg_extension WHERE extname = 'x'", []),
    "grafana's tables": (
        """SELECT CASE WHEN quote_ident(table_schema) IN (
             SELECT CASE WHEN trim(s[i]) = '"$user"' THEN user ELSE trim(s[i]) END
             FROM generate_series(
               array_lower(string_to_array(current_setting('search_path'),','),1),
               array_upper(string_to_array(current_setting('search_path'),','),1)) as i,
             string_to_array(current_setting('search_path'),',') s)
           THEN quote_ident(table_name) ELSE table_schema || '.' || table_name END AS "table"
           FROM information_schema.tables
           WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog') ORDER BY 1""",
        ["shown", "shown_view"],
    ),
    "grafana's columns": (
        """SELECT data_type AS "type" FROM information_schema.columns
           WHERE CASE WHEN array_length(parse_ident('shown_view'), 1) = 2
             THEN quote_ident(table_schema) = (parse_ident('shown_view'))[1]
             ELSE quote_ident(table_name) = 'shown_view' END""",
        ["bigint"],
    ),
    "metabase's tables": (
        """SELECT c.relname AS name, d.description, NULLIF(stat.n_live_tup, 0) AS estimate
           FROM pg_catalog.pg_class AS c
           INNER JOIN pg_catalog.pg_namespace AS n ON c.relnamespace = n.oid
           LEFT JOIN pg_catalog.pg_description AS d
             ON c.oid = d.objoid AND d.classoid = 'pg_class'::regclass
           LEFT JOIN pg_stat_user_tables AS stat ON c.relname = stat.relname
           WHERE n.nspname !~ '^pg_' AND c.relkind IN ('r', 'v') ORDER BY name""",
        ["shown", "shown_view"],
    ),
    "metabase's fields": (
        """SELECT c.column_name, FORMAT('%s', c.udt_name), pk.column_name IS NOT NULL AS "pk?",
             COL_DESCRIPTION(CAST(CAST(FORMAT('%I.%I', c.table_schema, c.table_name) AS REGCLASS)
               AS OID), c.ordinal_position)
           FROM information_schema.columns AS c LEFT JOIN (
             SELECT tc.table_name, kc.column_name FROM information_schema.table_constraints AS tc
             JOIN information_schema.key_column_usage AS kc
               ON tc.constraint_name = kc.constraint_name) AS pk ON c.table_name = pk.table_name
           WHERE c.table_name IN ('shown') ORDER BY c.ordinal_position""",
        COLUMNS,
    ),
    "metabase's privileges": (
        """WITH privileges AS (
             SELECT NULL AS role, t.name, pg_catalog.has_any_column_privilege(current_user,
               '"' || t.schemaname || '"."' || t.name || '"', 'select') AS select
             FROM (SELECT schemaname, tablename AS name FROM pg_catalog.pg_tables
               UNION SELECT schemaname, viewname AS name FROM pg_catalog.pg_views
               UNION SELECT schemaname, matviewname AS name FROM pg_catalog.pg_matviews) t
             WHERE pg_catalog.has_schema_privilege(current_user, t.schemaname, 'usage'))
           SELECT t.name FROM privileges t WHERE t.select ORDER BY 1""",
        ["shown", "shown_view"],
    ),
    "metabase's enums": (
        "SELECT typname FROM pg_type t WHERE t.oid IN (SELECT DISTINCT enumtypid FROM pg_enum e)",
        [],
    ),
    "dbeaver's schemas": (
        """SELECT n.nspname, n.oid, n.*, d.description FROM pg_catalog.pg_namespace n
           LEFT OUTER JOIN pg_catalog.pg_description d ON d.objoid = n.oid AND d.objsubid = 0
             AND d.classoid = 'pg_namespace'::regclass ORDER BY nspname""",
        ["information_schema", "pg_catalog", "public"],
    ),
    "dbeaver's types": (
        """SELECT t.oid, t.*, c.relkind, format_type(nullif(t.typbasetype, 0), t.typtypmod) AS base
           FROM pg_catalog.pg_type t LEFT OUTER JOIN pg_catalog.pg_type et ON et.oid = t.typelem
           LEFT OUTER JOIN pg_catalog.pg_class c ON c.oid = t.typrelid
           WHERE t.typname = 'int8' AND (c.relkind IS NULL OR c.relkind = 'c')""",
        [20],
    ),
    "dbeaver's columns": (
        """SELECT a.attname, c.relname, a.*, pg_catalog.pg_get_expr(ad.adbin, ad.adrelid, true) AS d
           FROM pg_catalog.pg_attribute a INNER JOIN pg_catalog.pg_class c ON (a.attrelid = c.oid)
           LEFT OUTER JOIN pg_catalog.pg_attrdef ad ON (a.attrelid = ad.adrelid AND attnum = adnum)
           LEFT OUTER JOIN pg_depend dep ON dep.refobjid = a.attrelid AND dep.deptype = 'i'
           WHERE NOT a.attisdropped AND c.oid = 'shown'::regclass ORDER BY a.attnum""",
        COLUMNS,
    ),
    "dbeaver's constraints": (
        """SELECT c.oid, c.*, t.relname AS tabrelname, pg_get_constraintdef(c.oid) AS definition
           FROM pg_catalog.pg_constraint c INNER JOIN pg_catalog.pg_class t ON t.oid = c.conrelid
           ORDER BY c.oid""",
        [],
    ),
    "dbeaver's keywords": (
        "SELECT string_agg(word, ',') FROM pg_catalog.pg_get_keywords() WHERE word = 'select'",
        ["select"],
    ),
    "counting nothing": ("SELECT count(*) + 1 FROM pg_index i, pg_class c", [1]),
    "a hidden table": ("SELECT to_regclass('hidden')", [None]),
    "hidden columns": ("SELECT attname FROM pg_attribute WHERE attname = 'secret'", []),
    "passwords": ("SELECT rolpassword FROM pg_authid", []),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_queries_of_tools(pg, tool):
    query, expected = TOOLS[tool]
    assert [row[0] for row in pg.execute(query)] == expected


def test_the_catalog_reaches_nothing_else(pg):
    for query in [
        "SELECT * FROM pg_class, hidden",
        "SELECT (WITH hidden AS (SELECT 1) SELECT * FROM hidden) FROM pg_class, hidden",
        "SELECT * INTO copied FROM pg_class",
        "SELECT repeat('x', 2000000000) FROM pg_class",
    ]:
        with pytest.raises(psycopg.Error):
            pg.execute(query)
    doubling = (f"t{n + 1} AS (SELECT a.oid FROM t{n} a, t{n} b)" for n in range(40))
    query = f"WITH t0 AS (SELECT oid FROM pg_class), {', '.join(doubling)} SELECT * FROM t40"
    assert sqlstate(pg, query) == "54000"
    assert sqlstate(pg, f"SELECT {'array_upper(' * 2}{'1 + ' * 1500}1)) + to_regclass('x')")


def test_materialized_views_are_tagged_and_listed(server):
    table = server.table("k INT")
    view = f"{table}_counts"
    query = f"SELECT k, count(*) AS n FROM {table} GROUP BY k"
    assert psql(server, f"CREATE MATERIALIZED VIEW {view} AS {query}") == [
        "CREATE MATERIALIZED VIEW"
    ]
    assert psql(server, f"\\dm {view}") == [f"public|{view}|materialized view|admin"]
    assert psql(server, f"\\d {view}") == ["k|integer|||", "n|bigint||not null|"]
    with connect(server) as pg:
        listed = pg.execute("SELECT matviewname, definition FROM pg_matviews").fetchall()
        assert [row for row in listed if table in row[0]] == [(view, query)]
        for verb in ["REFRESH", "DROP"]:
            cursor = pg.execute(f"{verb} MATERIALIZED VIEW {view}", prepare=True)
            assert cursor.statusmessage == f"{verb} MATERIALIZED VIEW"
