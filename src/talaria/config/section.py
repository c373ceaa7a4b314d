"""The base of every settings section."""

from msgspec import Meta, Struct


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A section of the settings. Its fields are `Annotated[type, field_doc(...)]`, which generates the reference."""


def field_doc(description: str, *, minimum: float | None = None, maximum: float | None = None) -> Meta:
    """Return the metadata of a setting: its `description` and its inclusive bounds."""
    return Meta(description=description, ge=minimum, le=maximum)
