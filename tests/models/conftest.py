from support.provider_harness import fallback_server, provider_harness

__all__ = ["fallback_server", "provider_harness"]
