"""Runs the task directories of PinchBench and PawBench."""
