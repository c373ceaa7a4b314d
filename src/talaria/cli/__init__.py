"""The command-line interface. Each command imports its dependencies lazily, to keep startup fast."""
