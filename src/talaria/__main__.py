"""The `talaria` command."""

import gc
import sys

# Allocations before a collection. Start-up creates almost no garbage, so the first collection comes after it.
_FIRST_GC_THRESHOLD = 100_000
_GC_THRESHOLD = 10_000


def main() -> None:
    if sys.argv[1:] == ["--version"]:  # answered before anything else is imported
        from talaria.version import describe_version

        print(f"talaria {describe_version()}")
        return
    gc.set_threshold(_FIRST_GC_THRESHOLD)
    gc.callbacks.append(lambda _phase, _info: gc.set_threshold(_GC_THRESHOLD))
    from talaria.cli.main import run

    status = run()
    gc.freeze()  # collecting at exit would take a tenth of a short command's time
    sys.exit(status)


if __name__ == "__main__":
    main()
