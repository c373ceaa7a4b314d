"""Runs tenants on shards behind stateless frontends, coordinated by Temporal. No other package imports Temporal."""
