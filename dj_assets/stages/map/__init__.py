"""Changes each row, or makes several from it: by a user's function, or by one of the built-in maps."""
