"""The base class for state that a feature shares with its tools, commands and operations."""

from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from talaria.runtime.runtime import Runtime


class RuntimeService:
    """A runtime has at most one instance of each subclass. It is created on first use and closed with the runtime.

    A feature imports its tools, and both import the service, so the package has no import cycle.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    @classmethod
    def of(cls, runtime: Runtime) -> Self:
        """Return the instance for `runtime`, creating it if necessary."""
        service = cls.find_existing(runtime)
        if service is None:
            service = runtime.services[cls] = cls(runtime)
        return service

    @classmethod
    def find_existing(cls, runtime: Runtime) -> Self | None:
        """Return the instance for `runtime`, or None if nothing has used it yet."""
        service = runtime.services.get(cls)
        return service if isinstance(service, cls) else None

    async def close(self) -> None:
        """Stop the tasks and processes that this service started."""
