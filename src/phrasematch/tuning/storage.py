"""Where a study is kept, and the locks by which its workers take turns.

A lock dies with its process: the system frees a file's, and PostgreSQL a connection's. So a killed
worker is noticed at once, where a heartbeat would need a grace period.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import sqlalchemy
from filelock import FileLock, Timeout
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.storages import RDBStorage
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from phrasematch.data.text import digest
from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime.extras import missing

BUSY_SECONDS = 120
CONNECT_SECONDS = 10
FORM = "postgresql://USER:PASSWORD@HOST/DATABASE"


class Storage:
    REMEDY = "Check the server and the password"

    def __init__(self, url: sqlalchemy.URL) -> None:
        self.url = url

    def __str__(self) -> str:
        """Without the password."""
        url = self.url
        bare = sqlalchemy.URL.create(url.drivername, url.username, None, url.host, url.port)
        query = {key: value for key, value in url.query.items() if "password" not in key.lower()}
        return bare.set(database=url.database, query=query).render_as_string()

    def lock(self, name: str, wait: bool = True) -> AbstractContextManager[bool]:
        """Yields whether it was got."""
        raise NotImplementedError

    def _connect(self) -> RDBStorage:
        raise NotImplementedError

    @contextmanager
    def opened(self) -> Iterator[RDBStorage]:
        """Within it, the database's errors become short ones that hold no password."""
        try:
            with self.lock("tables"):  # or two new workers would both create them
                try:
                    database = self._connect()
                except RuntimeError:  # how Optuna refuses the tables of its other versions
                    raise PhraseMatchError(
                        f"{self} was made by another version of Optuna. Upgrade the older side: "
                        "the package, or the tables with `optuna storage upgrade`."
                    ) from None
            try:
                yield database
            finally:
                database.remove_session()
                database.engine.dispose()
        except (
            SQLAlchemyError,
            sqlite3.Error,
            StorageInternalError,
            UpdateFinishedTrialError,
        ) as error:
            cause = error.__cause__ if isinstance(error, StorageInternalError) else error
            reason = str(getattr(cause, "orig", None) or cause)
            for secret in (self.url.password, *self.url.normalized_query.get("password", ())):
                for form in (secret, quote(secret, safe="")) if secret else ():
                    reason = reason.replace(form, "***")
            raise PhraseMatchError(
                f"the storage {self} failed ({first_line(Exception(reason))}). {self.REMEDY}. "
                "Finished trials are kept, and the same command resumes."
            ) from None


class Embedded(Storage):
    REMEDY = "Check the file and its permissions, or free some space"

    def __init__(self, file: Path) -> None:
        self.file = file.resolve()
        super().__init__(sqlalchemy.URL.create("sqlite", database=str(self.file)))

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        folder = self.file.with_name(f".{self.file.name}.locks")
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / digest(name), timeout=-1 if wait else 0)
        try:
            lock.acquire()
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def _connect(self) -> RDBStorage:
        # With a write-ahead log, a reader such as the dashboard never blocks a worker.
        with closing(sqlite3.connect(self.file, timeout=BUSY_SECONDS)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        options = {"connect_args": {"timeout": BUSY_SECONDS}}
        return RDBStorage(self.url.render_as_string(), options)


class PostgreSQL(Storage):
    def __init__(self, url: sqlalchemy.URL) -> None:
        super().__init__(url)
        self.arguments = {"connect_timeout": url.query.get("connect_timeout", CONNECT_SECONDS)}
        try:
            self._engine()
        except (ImportError, SQLAlchemyError):
            raise missing("psycopg") from None

    def _engine(self) -> sqlalchemy.Engine:
        """With no pool, so that each lock has a connection of its own."""
        options = {"poolclass": sqlalchemy.NullPool, "connect_args": self.arguments}
        return sqlalchemy.create_engine(self.url, isolation_level="AUTOCOMMIT", **options)

    @contextmanager
    def lock(self, name: str, wait: bool = True) -> Iterator[bool]:
        key = int(digest("phrasematch", name), 16) % 2**63
        with self._engine().connect() as connection:
            ask = connection.exec_driver_sql
            # The server then notices in about two minutes that a whole machine has gone.
            ask("SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 7")
            answer = ask(f"SELECT pg_{'' if wait else 'try_'}advisory_lock({key})").scalar()
            try:
                yield wait or bool(answer)
            finally:
                if not connection.invalidated:
                    ask("SELECT pg_advisory_unlock_all()")  # closing would free it a moment late

    def _connect(self) -> RDBStorage:
        # A connection may be dropped while it idles through a long trial.
        options = {"pool_pre_ping": True, "connect_args": self.arguments}
        return RDBStorage(self.url.render_as_string(hide_password=False), options)


def storage_at(text: str) -> Storage:
    """No message repeats the text, since a URL that does not parse may still hold a password."""
    try:
        url = sqlalchemy.make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return Embedded(Path(str(url.database)))
    if not url or text.count("@") > 1 or url.get_backend_name() not in ("postgres", "postgresql"):
        raise PhraseMatchError(
            f"--storage must read {FORM} or sqlite:///FILE. In a password, write @ as %40."
        )
    driver = url.drivername.partition("+")[2] or "psycopg"
    return PostgreSQL(url.set(drivername=f"postgresql+{driver}"))
