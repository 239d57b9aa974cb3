"""Moves rows between Fulmar, pandas, Polars and DataFusion's data frames.

It needs `pip install pandas polars 'datafusion==55.*'`.
"""

import tempfile

import pandas as pd
import polars as pl
from datafusion import col
from datafusion import functions as f

import fulmar

with tempfile.TemporaryDirectory() as folder, fulmar.connect(folder) as db:
    db.sql("CREATE TABLE views (video BIGINT, watch_ms BIGINT)")
    db.insert("views", pd.DataFrame({"video": [7, 7], "watch_ms": [1200, 300]}))
    db.insert("views", pl.DataFrame({"video": [8], "watch_ms": [4500]}))

    totals = db.sql("SELECT video, sum(watch_ms) AS ms FROM views GROUP BY video ORDER BY video")
    print(totals.to_pandas(), totals.to_polars(), sep="\n")

    context = db.session_context()
    titles = context.from_pydict({"video": [7, 8], "title": ["Gulls", "Terns"]}, "titles")
    joined = context.table("views").join(titles, on="video")
    joined.aggregate([col("title")], [f.sum(col("watch_ms")).alias("ms")]).show()
