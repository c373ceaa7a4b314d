"""The egress proxy, which checks each host that a sandboxed command contacts."""
