"""Evaluation: runs tasks with programmatic checks across models and settings, and analyzes the results."""
