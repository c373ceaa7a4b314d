"""Identifies a webhook as a job, so that it can have saved rules of its own."""

import hashlib

from talaria.config.sections.server import WebhookSettings


def get_webhook_job_id(name: str, hook: WebhookSettings) -> str:
    """Return the `Rights.job` of the webhook `name`. It changes with the prompt, so a new task inherits no rule."""
    return f"webhook:{name}:{hashlib.sha256(hook.prompt.encode()).hexdigest()[:8]}"
