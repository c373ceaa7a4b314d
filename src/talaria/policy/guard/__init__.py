"""Reverts the changes that sandboxed processes make to protected files without approval.

The sandbox cannot prevent them: neither Landlock nor a mount can forbid one file name inside a writable directory.
"""
