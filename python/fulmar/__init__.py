"""A real-time analytical store: Parquet in place and streamed rows, queried with SQL.

import fulmar

with fulmar.connect("data") as db:
    db.sql("CREATE TABLE views (video BIGINT, country TEXT)")
    db.sql("INSERT INTO views VALUES (?, ?)", [7, "NO"])
    print(db.sql("SELECT country, count(*) FROM views GROUP BY country"))
"""

from fulmar._inserted import Inserted
from fulmar._native import Catalog, Database, Error, Result, Stream, Table, __version__, connect

__all__ = [
    "Catalog",
    "Database",
    "Error",
    "Inserted",
    "Result",
    "Stream",
    "Table",
    "__version__",
    "connect",
]
