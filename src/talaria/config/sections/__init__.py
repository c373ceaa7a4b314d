"""One module for each section of config.yaml. Every start imports them all, so they must avoid slow imports."""
