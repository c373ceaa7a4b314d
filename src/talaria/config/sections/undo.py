"""Checkpoints of the workspace."""

from typing import Annotated

from talaria.config.section import Section, field_doc


class UndoSettings(Section, frozen=True):
    enabled: Annotated[bool, field_doc("Record what each turn changes in the workspace, for /diff and /undo.")] = True
    max_mb: Annotated[
        int, field_doc("Disk limit of one workspace's checkpoints, in MiB. The oldest are deleted first.", minimum=1)
    ] = 500
    max_file_mb: Annotated[
        int, field_doc("Changes to a file above this size in MiB are detected, but it is not copied.", minimum=1)
    ] = 50
    keep_days: Annotated[int, field_doc("Days for which a turn can be undone, and an undo redone.", minimum=1)] = 14
    skip: Annotated[tuple[str, ...], field_doc("Names of directories that are not copied.")] = (
        "node_modules",
        ".venv",
        "venv",
    )
