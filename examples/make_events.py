"""Prints four weeks of a made-up shop's events as JSON lines, for docs/tutorial.md.

The arm `b` of its experiment has a quicker checkout, and so buys more often.
"""

import datetime as dt
import json
import random
from collections.abc import Iterator

USERS = 20_000
START = dt.datetime(2026, 3, 2)
COUNTRIES = ["US", "US", "US", "IN", "IN", "BR", "DE", "NO"]
BUYS_FROM_CART = {"a": 0.40, "b": 0.44}


def events_of(user: int, chance: random.Random) -> Iterator[dict[str, object]]:
    country, arm = COUNTRIES[int(chance.random() * len(COUNTRIES))], "ab"[chance.random() < 0.5]
    props = json.dumps({"plan": "pro" if chance.random() < 0.2 else "free"})
    time = START + dt.timedelta(days=14 * chance.random())
    while time < START + dt.timedelta(days=28):
        for what, share in ("view", 1), ("cart", 0.3), ("buy", BUYS_FROM_CART[arm]):
            if chance.random() >= share:
                break
            time += dt.timedelta(minutes=25 * chance.random())
            price = 5 + int(90 * chance.random()) if what == "buy" else None
            at = time.isoformat(timespec="seconds")
            yield dict(
                at=at, user_id=user, what=what, price=price, country=country, arm=arm, props=props
            )
        time += dt.timedelta(days=45 * chance.random())


if __name__ == "__main__":
    chance = random.Random(3)
    for user in range(USERS):
        for event in events_of(user, chance):
            print(json.dumps(event))
