"""Streams events in from a thread, while a dashboard's query sees each batch at once."""

import datetime as dt
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait

import fulmar

COUNTRIES = ["NO", "IN", "BR", "JP"]
DASHBOARD = """
SELECT country, count(*) AS views, avg(watch_ms) AS mean_ms FROM views
WHERE at > now() - INTERVAL '1 minute' GROUP BY country ORDER BY views DESC"""


def send_events(db: fulmar.Database) -> None:
    for batch in range(20):
        now = dt.datetime.now(dt.timezone.utc)
        rows = [(now, random.choice(COUNTRIES), random.randrange(60_000)) for _ in range(500)]
        # With a key, sending a batch again adds nothing.
        db.insert("views", rows, idempotency_key=f"batch {batch}")


with tempfile.TemporaryDirectory() as folder, fulmar.connect(folder) as db:
    db.sql("CREATE TABLE views (at TIMESTAMPTZ, country TEXT, watch_ms INT)")
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(send_events, db)
        while wait([sending], timeout=0.02).not_done:
            print(db.sql("SELECT count(*) FROM views").fetchall()[0][0], "rows so far")
        sending.result()
    print(db.sql(DASHBOARD))
