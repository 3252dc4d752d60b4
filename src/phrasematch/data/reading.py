"""How a user's own table is read. The flags of every command that reads pairs derive from it."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field, field_validator

from phrasematch.data.text import MIXED

ROLES = ("id", "anchor", "target", "context", "score", "weight", "rating", "text")
DOCUMENT_ROLES = (
    *("title", "abstract", "claims", "description"),
    *("date", "filing", "priority", "cpc", "ipc", "applicant", "family", "link"),
)


class Reading(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    columns: str = ""
    """Your names for the columns, such as anchor=A,target=B. With no header: anchor=1,target=2."""
    scale: float = Field(default=1.0, gt=0)
    """The highest possible score, such as 5. Scores are divided by it."""
    encoding: str = ""
    """The file's encoding, such as cp1250 or `mixed`, if it is not detected rightly."""
    separator: str = ""
    """The character between cells, or `tab`, if it is not detected rightly."""

    @property
    def names(self) -> dict[str, str]:
        """From each role to the user's name or number for its column."""
        return _parsed(self.columns)

    @property
    def renamed(self) -> dict[str, str]:
        """The names that say something about another table: not numbers, and not the usual ones."""
        if self.numbered:
            return {}
        return {role: name for role, name in self.names.items() if name != role}

    @property
    def numbered(self) -> bool:
        return bool(self.names) and all(name.isdecimal() for name in self.names.values())

    @field_validator("columns", mode="before")
    @classmethod
    def _check_columns(cls, columns: object) -> object:
        if isinstance(columns, Mapping):
            columns = ",".join(f"{role}={name}" for role, name in columns.items())
        if isinstance(columns, str):
            names = _parsed(columns)
            roles = ROLES + DOCUMENT_ROLES
            if not names.keys() <= set(roles) or not all(names.values()) or "0" in names.values():
                raise ValueError(f"write ROLE=NAME or ROLE=NUMBER, from 1, for {', '.join(roles)}")
            if len({name.lower() for name in names.values()}) < len(names):
                raise ValueError("give each role a column of its own")
        return columns

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        if name.lower() == MIXED:
            return MIXED
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("name an encoding, such as utf-8 or cp1250") from None
        return name

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, text: str) -> str:
        separator = "\t" if text.lower() in ("tab", r"\t") else text
        if len(separator) > 1 or separator in ('"', "\n", "\r"):
            raise ValueError("give one character, or `tab`")
        return separator


class TrainingReading(Reading):
    """For the commands that make folds."""

    group: str = ""
    """A column whose values each stay in one fold, as every anchor does."""


AS_IT_IS = Reading()


def _parsed(columns: str) -> dict[str, str]:
    """A name may hold a comma, so a part with no `=` belongs to the one before."""
    names: dict[str, str] = {}
    role = ""
    for part in filter(None, columns.split(",")):
        if "=" in part or not names:
            role, _, name = part.partition("=")
            role = role.strip().lower()
            names[role] = name.strip()
        else:
            names[role] += f",{part}"
    return names
