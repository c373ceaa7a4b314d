"""Multi-tenancy: many isolated homes in one process, with plans, API keys and credentials."""
