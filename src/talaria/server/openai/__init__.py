"""The two OpenAI-compatible APIs: the agent served as a model, and the model proxy."""
