"""How a user's own table is read. The flags of every command that reads pairs derive from it."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, Field, field_validator

ROLES = ("id", "anchor", "target", "context", "score", "weight", "rating", "text")
DOCUMENT_ROLES = ("title", "abstract", "claims", "description", "date", "cpc", "ipc", "link")


class Reading(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    columns: str = ""
    """Your names for the columns, such as anchor=A,target=B. With no header: anchor=1,target=2."""
    scale: float = Field(default=1.0, gt=0)
    """The highest possible score, such as 5. Scores are divided by it."""
    encoding: str = ""
    """The file's encoding, such as cp1250, if it is not detected rightly."""
    separator: str = ""
    """The character between cells, or `tab`, if it is not detected rightly."""

    @property
    def names(self) -> dict[str, str]:
        """From each role to the user's name or number for its column."""
        return _parsed(self.columns)

    @property
    def numbered(self) -> bool:
        return bool(self.names) and all(name.isdecimal() for name in self.names.values())

    @field_validator("columns", mode="before")
    @classmethod
    def _check_columns(cls, given: object) -> object:
        if isinstance(given, Mapping):
            given = ",".join(f"{role}={name}" for role, name in given.items())
        if isinstance(given, str):
            names = _parsed(given)
            roles = ROLES + DOCUMENT_ROLES
            if not names.keys() <= set(roles) or not all(names.values()) or "0" in names.values():
                raise ValueError(f"write ROLE=NAME or ROLE=NUMBER, from 1, for {', '.join(roles)}")
            if len({name.lower() for name in names.values()}) < len(names):
                raise ValueError("give each role a column of its own")
        return given

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("name an encoding, such as utf-8 or cp1250") from None
        return name

    @field_validator("separator")
    @classmethod
    def _check_separator(cls, given: str) -> str:
        separator = "\t" if given.lower() in ("tab", r"\t") else given
        if len(separator) > 1 or separator in ('"', "\n", "\r"):
            raise ValueError("give one character, or `tab`")
        return separator


AS_IT_IS = Reading()


def _parsed(columns: str) -> dict[str, str]:
    """A name may hold a comma, so a part with no `=` belongs to the one before."""
    names: dict[str, str] = {}
    role = ""
    for part in filter(None, columns.split(",")):
        if "=" in part or not names:
            role, _, name = part.partition("=")
            names[role := role.strip().lower()] = name.strip()
        else:
            names[role] += f",{part}"
    return names
