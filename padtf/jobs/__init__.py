"""The Python API of the commands: one function for each, with keywords that mirror its options."""
