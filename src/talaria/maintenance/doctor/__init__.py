"""The checks of `talaria doctor`, which test each component of an installation."""
