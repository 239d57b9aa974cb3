"""JSON and sketches over the Postgres wire."""

import asyncio

from postgres_clients import connect, connect_asyncpg
from psycopg.types.json import Json, Jsonb


def test_documents_and_paths_can_be_parameters(server):
    with connect(server) as connection:
        connection.execute("CREATE TABLE documents (id INT, doc JSONB)")
        rows = [Json({"plan": "pro", "n": [4]}), Jsonb({"plan": "free"})]
        connection.execute("INSERT INTO documents VALUES (1, %s), (2, %s::JSONB)", rows)
        sql = "SELECT doc -> 'n', doc -> 'n' ->> %s FROM documents WHERE doc ->> %s = %s"
        assert connection.execute(sql, [0, "plan", "pro"]).fetchall() == [("[4]", "4")]

    async def with_inferred_types():
        connection = await connect_asyncpg(server)
        try:
            sql = "SELECT id FROM documents WHERE doc ->> $1 = $2 AND $3::JSON ->> 0 = '1'"
            return await connection.fetchval(sql, "plan", "free", "[1]")
        finally:
            await connection.close()

    assert asyncio.run(with_inferred_types()) == 2


def test_a_sketch_goes_out_and_comes_back(server):
    with connect(server) as connection:
        sql = "SELECT hll_sketch(value), approx_top_k(value / 3, 1) FROM range(5)"
        sketch, top = connection.execute(sql).fetchone()
        assert top == [{"value": 0, "count": 3, "error": 0}]
        assert connection.execute("SELECT hll_estimate(%s)", [sketch]).fetchone() == (5,)
