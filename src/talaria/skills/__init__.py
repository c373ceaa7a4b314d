"""Skills: directories of instructions or code that are loaded on demand. Changes require the owner's approval."""
