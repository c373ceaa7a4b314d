"""Names of directories in the data directory that several modules use."""

PENDING_DIRECTORY = ".pending"  # exists only while a backup, export, import or restore is unfinished
