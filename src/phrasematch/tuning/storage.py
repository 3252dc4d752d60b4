"""The database of a study: a SQLite file, or a PostgreSQL server that machines share."""

import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import optuna
import sqlalchemy
from filelock import FileLock
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.pruners import BasePruner
from optuna.samplers import RandomSampler
from optuna.storages import RDBStorage
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from phrasematch.errors import PhraseMatchError, first_line
from phrasematch.runtime.extras import missing

BUSY_SECONDS = 120
CONNECT_SECONDS = 10
HEARTBEAT_SECONDS = 2
# A trial whose heartbeat is older than this has lost its worker.
GRACE_SECONDS = 20
LOCK_KEY = int.from_bytes(b"phrasema")
FORM = "postgresql://USER:PASSWORD@HOST/DATABASE"
ERRORS = (SQLAlchemyError, sqlite3.Error, StorageInternalError)
# The attribute of an Optuna study that holds our format, identity and definition.
MARK = "phrasematch"


class Database(RDBStorage):
    def record_heartbeat(self, trial_id: int) -> None:
        """Its thread would print a traceback and end. The trial reports a lasting failure."""
        with suppress(*ERRORS):
            super().record_heartbeat(trial_id)

    def study(self, name: str, pruner: BasePruner | None = None) -> optuna.Study | None:
        """Its sampler is never asked: proposals.py chooses each trial's settings."""
        try:
            return optuna.load_study(
                study_name=name, storage=self, sampler=RandomSampler(), pruner=pruner
            )
        except KeyError:
            return None


def identity_of(study: optuna.Study) -> str | None:
    """It tells a study from an earlier one of the same name. None for another program's."""
    identity: str | None = study.user_attrs.get(MARK, {}).get("identity")
    return identity


@dataclass(frozen=True)
class Storage:
    url: sqlalchemy.URL

    @classmethod
    def embedded(cls, file: Path) -> Self:
        return cls(sqlalchemy.URL.create("sqlite", database=str(file.resolve())))

    @classmethod
    def parse(cls, text: str) -> Self:
        """No message repeats the text, since a URL that does not parse may hold a password."""
        try:
            url = sqlalchemy.make_url(text)
        except (ArgumentError, ValueError):
            url = None
        if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return cls.embedded(Path(str(url.database)))
        backend, _, driver = url.drivername.partition("+") if url else ("", "", "")
        if not url or text.count("@") > 1 or backend not in ("postgres", "postgresql"):
            raise PhraseMatchError(
                f"--storage must read {FORM} or sqlite:///FILE. In a password, write @ as %40."
            )
        url = url.set(drivername=f"postgresql+{driver or 'psycopg'}")
        try:
            sqlalchemy.create_engine(url)
        except (ImportError, SQLAlchemyError):
            raise missing("psycopg") from None
        return cls(url)

    def __str__(self) -> str:
        """Without the password."""
        url = self.url
        bare = sqlalchemy.URL.create(url.drivername, url.username, None, url.host, url.port)
        query = {key: value for key, value in url.query.items() if "password" not in key.lower()}
        return bare.set(database=url.database, query=query).render_as_string()

    @property
    def file(self) -> Path | None:
        return Path(str(self.url.database)) if self.url.drivername == "sqlite" else None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """For short changes that take several transactions. It dies with its process."""
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.file.with_name(f".{self.file.name}.lock")):
                yield
            return
        engine = sqlalchemy.create_engine(
            self.url, poolclass=sqlalchemy.NullPool, **self._options()
        )
        with engine.begin() as connection:
            # Or a machine that vanished just now would keep the lock for hours.
            timeout = f"SET LOCAL idle_in_transaction_session_timeout = '{BUSY_SECONDS}s'"
            connection.exec_driver_sql(timeout)
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({LOCK_KEY})")
            yield

    @contextmanager
    def opened(self) -> Iterator[Database]:
        """Within it Optuna is quiet, and the database's errors are short and hold no password."""
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
                with self.lock():  # or two new workers would both create the tables
                    database = self._connect()
                try:
                    yield database
                finally:
                    database.remove_session()
                    database.engine.dispose()
        except ERRORS as error:
            raise self._explained(error) from None
        finally:
            optuna.logging.set_verbosity(verbosity)

    def _options(self) -> dict[str, Any]:
        if self.file:
            return {"connect_args": {"timeout": BUSY_SECONDS}}
        timeout = self.url.query.get("connect_timeout", CONNECT_SECONDS)
        # A connection may be dropped while it idles through a long trial.
        return {"connect_args": {"connect_timeout": timeout}, "pool_pre_ping": True}

    def _connect(self) -> Database:
        if self.file:
            # With a write-ahead log, a reader such as the dashboard never blocks a worker.
            with closing(sqlite3.connect(self.file, timeout=BUSY_SECONDS)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
        url = self.url.render_as_string(hide_password=False)
        try:
            return Database(
                url,
                self._options(),
                heartbeat_interval=HEARTBEAT_SECONDS,
                grace_period=GRACE_SECONDS,
            )
        except RuntimeError:  # how Optuna refuses the tables of its other versions
            raise PhraseMatchError(
                f"{self} was made by another version of Optuna. Upgrade the older side: "
                "the package, or the tables with `optuna storage upgrade`."
            ) from None

    def _explained(self, error: Exception) -> PhraseMatchError:
        cause = error.__cause__ if isinstance(error, StorageInternalError) else error
        reason = str(getattr(cause, "orig", None) or cause)
        for secret in (self.url.password, *self.url.normalized_query.get("password", ())):
            if secret:
                reason = reason.replace(secret, "***").replace(quote(secret, safe=""), "***")
        remedy = "Check the server and the password"
        if self.file:
            remedy = "Check the file and its permissions, or free some space"
        return PhraseMatchError(
            f"the storage {self} failed ({first_line(Exception(reason))}). {remedy}. "
            "Finished trials are kept, and the same command resumes."
        )
