"""Endpoints for a conversation's project directory."""

from typing import Annotated

from msgspec import Meta

from talaria.server.operation_adapter import OperationRoutes, create_context
from talaria.server.route import Name, RequestBody, RequestContext
from talaria.tools.projects import operations
from talaria.tools.projects.operations import PROJECT, ProjectStatus

_ROUTES = OperationRoutes(PROJECT, "/api/conversations")


class ProjectRequest(RequestBody):
    path: Annotated[str, Meta(max_length=4096)]


@_ROUTES.route(operations.get_project, "GET /api/conversations/{id}/project", operation_id="projects_read")
async def get_project(call: RequestContext, id: Name) -> ProjectStatus:
    """Get the directory that a conversation works in, and its instruction files."""
    return await operations.get_project(create_context(call), id)


@_ROUTES.route(operations.set_project, "PUT /api/conversations/{id}/project", operation_id="projects_set")
async def set_project(call: RequestContext, id: Name, body: ProjectRequest) -> ProjectStatus:
    """Make a directory on the server the conversation's workspace."""
    return await operations.set_project(create_context(call), id, body.path)


@_ROUTES.route(operations.leave_project, "DELETE /api/conversations/{id}/project", operation_id="projects_leave")
async def leave_project(call: RequestContext, id: Name) -> ProjectStatus:
    """Return the conversation to its default directory."""
    return await operations.leave_project(create_context(call), id)
