"""Records, shows and reverts the changes that each turn made to the workspace."""
