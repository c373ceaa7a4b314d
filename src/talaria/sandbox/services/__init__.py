"""Gives a sandboxed command access to a service of this machine: its socket, or a filter that passes only reads."""
