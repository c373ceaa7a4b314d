"""Code mode: a script calls tools, so that many calls produce one small result."""
