"""The version number and the commit. They have their own module so that importing them is cheap."""

__version__ = "0.1.0"
_BUILD_COMMIT_FILE = "extra_metadata/commit"  # in the .dist-info directory; hatch_build.py writes it


def describe_version() -> str:
    """Return the version number with the installed commit, if that is known, as in `0.1.0 (536f41f)`."""
    return format_version(__version__, _find_commit())


def format_version(number: str, commit: str) -> str:
    """`commit` may end in `-dirty`."""
    commit_id, separator, suffix = commit.partition("-")
    return f"{number} ({commit_id[:7]}{separator}{suffix})" if commit else number


def read_build_commit(import_directory: str) -> str:
    """Return the commit from which the wheel in `import_directory` was built, or an empty string."""
    from pathlib import Path

    paths = Path(import_directory).glob(f"talaria_agent-*.dist-info/{_BUILD_COMMIT_FILE}")
    return next((path.read_text() for path in paths), "")


def _find_commit() -> str:
    """Return the commit of the installer's record (PEP 610), the build or the checkout, or an empty string."""
    import json
    from contextlib import suppress
    from pathlib import Path

    import_directory = Path(__file__).parents[1]
    for path in import_directory.glob("talaria_agent-*.dist-info/direct_url.json"):
        if commit := json.loads(path.read_bytes()).get("vcs_info", {}).get("commit_id"):
            return str(commit)
    if commit := read_build_commit(str(import_directory)):
        return commit
    if import_directory.name == "src" and (import_directory.parent / ".git").exists():
        import subprocess

        with suppress(OSError):
            argv = ["git", "-C", str(import_directory.parent), "rev-parse", "--verify", "--quiet", "HEAD"]
            return subprocess.run(argv, capture_output=True, text=True).stdout.strip()
    return ""
