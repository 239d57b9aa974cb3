"""Times Fulmar without its cache beside stock DataFusion on the very same Parquet files: the first
query after opening, and later ones with a cache of 2% of the files' size. Run race.py first."""

import statistics
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from datafusion import SessionConfig, SessionContext

import fulmar
from videos import VIDEOS

HOME = Path.home() / ".cache" / "fulmar-race" / f"videos-rows{VIDEOS.rows}-seed1"
STORE = HOME / "fulmar"
RUNS = 3
Query = Callable[[str], pa.Table]


def open_fulmar(cache_bytes: int | None = None) -> Query:
    db = fulmar.connect(STORE, {"fulmar.cache_size": f"{cache_bytes}B"} if cache_bytes else {})
    return lambda sql: pa.table(db.sql(sql))


def open_datafusion(files: pa.Table) -> Query:
    config = SessionConfig().set("datafusion.execution.parquet.pushdown_filters", "true")
    context = SessionContext(config)
    for table, path in {row["table_name"]: row["path"] for row in files.to_pylist()}.items():
        context.register_parquet(table, (STORE / path).parent)
    return lambda sql: context.sql(sql).to_arrow_table()


def milliseconds(query: Query, sql: str) -> float:
    began = time.perf_counter()
    query(sql)
    return 1000 * (time.perf_counter() - began)


def main() -> None:
    # DataFusion reads whole folders, where old versions would add their files.
    with fulmar.connect(STORE) as db:
        db.sql("VACUUM RETAIN 0 HOURS")
    files = open_fulmar()("SELECT table_name, path, bytes FROM system.files")
    small, stock = open_fulmar(sum(files["bytes"].to_pylist()) // 50), open_datafusion(files)
    draw = VIDEOS.parameters(HOME / "data", 1)
    print(f"{'median ms':28}{'first':>10}{'DataFusion':>12}{'2% cache':>12}{'DataFusion':>12}")
    classes = tomllib.loads(Path(__file__).with_name("videos.toml").read_text())
    for kind, queries in classes.items():
        ratios = []
        for title, query in queries.items():
            runs = []
            for sql in (query["sql"].format(**draw()) for _ in range(RUNS)):
                engines = (open_fulmar(), open_datafusion(files), small, stock)
                runs.append([milliseconds(engine, sql) for engine in engines])
            ms = [statistics.median(times) for times in zip(*runs, strict=True)]
            ratios.append((ms[0] / ms[1], ms[2] / ms[3]))
            print(f"{kind + '.' + title:26}" + "".join(f"{one:12.1f}" for one in ms), flush=True)
        first, later = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"{kind}: {first:.2f} and {later:.2f} of DataFusion's time")


if __name__ == "__main__":
    main()
