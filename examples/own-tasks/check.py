"""Reward a reply's SQL by the share of rows that it has in common with the answer's."""

import json
import re
import sqlite3
import sys

given = json.load(sys.stdin)
shop = sqlite3.connect(":memory:")
shop.execute("CREATE TABLE parts (name, price, stock)")
parts = [("tube", 7.5, 40), ("tyre", 32, 0), ("bell", 9, 0), ("chain", 21, 6)]
shop.executemany("INSERT INTO parts VALUES (?, ?, ?)", parts)

wanted = set(shop.execute(given["task"]["answer"]))
query = re.search(r"\bSELECT\b[^;`]*", given["reply"])
try:
    found = set(shop.execute(query[0])) if query else set()
except sqlite3.Error:
    found = set()  # the reply's fault, so it earns 0; a crash would leave its grade unknown
print(len(wanted & found) / len(wanted | found))
