"""Times the race's `stats` queries through each of the server's protocols, and beside PostgreSQL.

It needs pgbench, wrk, PostgreSQL's server, the ADBC Flight SQL driver, and a store from race.py.
"""

import argparse
import re
import subprocess
import tempfile
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa

from servers import Figures, Fulmar, Postgres, pgbench, video_id
from videos import VIDEOS

TABLES = ["video_daily", "videos"]

WRK_SCRIPT = """
request = function()
  local id = math.random(0, %d) * 7 + 1000003
  return wrk.format("POST", "/v1/sql", nil, string.format([[%s]], id))
end
done = function(summary, latency)
  local errors = summary.errors.status + summary.errors.timeout + summary.errors.read
  print("figures", summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,
        latency:percentile(99) / 1e3, errors)
end
"""


def over_http(server: Fulmar, sql: str, videos: int, clients: int, seconds: int) -> Figures:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(WRK_SCRIPT % (videos - 1, sql.format(video_id="%d")))
        script.flush()
        command = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}", "-s", script.name]
        command += ["-H", f"Authorization: {server.authorization}", server.urls["http"]]
        printed = subprocess.check_output(command, text=True)
    *figures, errors = map(float, re.findall(r"figures(.*)", printed)[0].split())
    if errors:
        raise RuntimeError(printed)
    return Figures(*figures)


def flight_client(url: str, password: str, sql: str, videos: int, seconds: int) -> list[float]:
    from adbc_driver_flightsql import dbapi

    times, login = [], {"username": "admin", "password": password}
    with dbapi.connect(url, db_kwargs=login, autocommit=True) as db, db.cursor() as cursor:
        end = time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            cursor.adbc_statement.set_sql_query(sql.format(video_id=video_id(videos)))
            stream, _ = cursor.adbc_statement.execute_query()
            pa.table(stream)
            times.append(1000 * (time.perf_counter() - began))
    return times


def over_flight(server: Fulmar, sql: str, videos: int, clients: int, seconds: int) -> Figures:
    work = (server.urls["flight"], server.password, sql, videos, seconds)
    with ProcessPoolExecutor(clients) as pool:
        runs = [pool.submit(flight_client, *work) for _ in range(clients)]
        return Figures.of([ms for run in runs for ms in run.result()], seconds)


def load(postgres: Postgres, data: Path) -> None:
    """In the order of each table's key, under a B-tree, with statistics and nothing to vacuum."""
    for table in TABLES:
        keys = ", ".join(VIDEOS.sort_keys[table])
        rows = duckdb.sql(f"FROM '{data / table}/*.parquet' ORDER BY {keys}")
        columns = ", ".join(
            f"{name} {of}" for name, of in zip(rows.columns, rows.types, strict=True)
        )
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            rows.write_csv(file.name, header=False, use_tmp_file=False)
            postgres.psql(f"CREATE TABLE {table} ({columns})")
            postgres.psql(f"\\copy {table} FROM '{file.name}' CSV")
        postgres.psql(f"CREATE UNIQUE INDEX ON {table} ({keys})")
    postgres.psql("VACUUM (FREEZE, ANALYZE)")
    postgres.psql("CHECKPOINT")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    Fulmar.add_arguments(parser)
    parser.add_argument(
        "--postgres-folder", type=Path, default=Path(tempfile.gettempdir()) / "fulmar-race-postgres"
    )
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8])
    args = parser.parse_args()
    queries = tomllib.loads(Path(__file__).with_name("videos.toml").read_text())["stats"]
    with Fulmar(args) as fulmar, Postgres(args.postgres_folder) as postgres:
        if postgres.is_new:
            load(postgres, args.home / "data")
        postgres.warm()
        videos = int(fulmar.psql("SELECT count(*) FROM videos"))
        print(f"{'':48}{'a second':>10}{'p50, ms':>10}{'p99, ms':>10}")
        for name, query in queries.items():
            sql = query["sql"]
            for sample in (sql.format(video_id=video_id(videos)) for _ in range(20)):
                if fulmar.psql(sample) != postgres.psql(sample):
                    raise RuntimeError(f"the answers differ: {sample}")
            for server in fulmar, postgres:
                pgbench(server, sql, videos, "prepared", 2, args.seconds)
            for clients in args.clients:
                title = f"{name}, {clients} at once"
                for mode in "prepared", "simple":
                    for server in fulmar, postgres:
                        figures = pgbench(server, sql, videos, mode, clients, args.seconds)
                        print(f"{f'{title}: {type(server).__name__}, {mode}':48}{figures}")
                for protocol, run in ("HTTP", over_http), ("Flight", over_flight):
                    figures = run(fulmar, sql, videos, clients, args.seconds)
                    print(f"{f'{title}: {protocol}':48}{figures}", flush=True)


if __name__ == "__main__":
    main()
