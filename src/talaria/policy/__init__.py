"""Decides whether a tool call is allowed, requires approval, or is denied.

A tool declares its `Effects`: a list of `Need`s, each one permission such as a path to write or network access.
`engine.Policy` evaluates the needs, and `grants` converts the allowed ones into sandbox grants.
"""
