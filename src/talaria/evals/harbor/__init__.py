"""The adapter through which Harbor runs Talaria in a benchmark's container. Only Harbor imports `agent`."""
