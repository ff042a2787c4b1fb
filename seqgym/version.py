"""The release number, in a module of its own so that packaging reads it without imports."""

VERSION = "0.1.0"
