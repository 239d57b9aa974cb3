"""Times the race's `stats` queries through each of the server's protocols, and beside PostgreSQL.

It needs pgbench, PostgreSQL's server, the example `serve_load`, and a store from race.py.
"""

import argparse
import json
import subprocess
import tempfile
import tomllib
from pathlib import Path

import duckdb

from servers import Figures, Fulmar, Postgres, pgbench, video_id
from videos import VIDEOS

TABLES = ["video_daily", "videos"]


def drive(
    command: str, server: Fulmar, protocol: str, queries: list[str], clients: int, seconds: int
) -> Figures:
    with tempfile.NamedTemporaryFile("w") as file:
        print(*queries, sep="\n", file=file, flush=True)
        flags = [f"--clients={clients}", f"--seconds={seconds}", f"--password={server.password}"]
        printed = subprocess.check_output([command, server.urls[protocol], file.name, *flags])
    return Figures(**json.loads(printed))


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
    parser.add_argument("--driver", default="serve_load", help="that example, built in release")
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
            drawn = [sql.format(video_id=video_id(videos)) for _ in range(100_000)]
            for sample in drawn[:20]:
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
                for protocol in "http", "flight":
                    figures = drive(args.driver, fulmar, protocol, drawn, clients, args.seconds)
                    print(f"{f'{title}: {protocol}':48}{figures}", flush=True)


if __name__ == "__main__":
    main()
