"""Long-term memory: facts in the prompt, recall of relevant items, search, and verified knowledge pages."""
