import sqlite3
from contextlib import closing, suppress


def stop_heartbeats(file):
    """As if the grace period had passed since a kill, which may have left no tables yet."""
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(file)) as database, database:
        database.execute(
            "REPLACE INTO trial_heartbeats (trial_id, heartbeat) "
            "SELECT trial_id, '2000-01-01 00:00:00' FROM trials"
        )
