"""The built-in local model: a llama.cpp server in a child process. Only the child imports heavy packages."""
