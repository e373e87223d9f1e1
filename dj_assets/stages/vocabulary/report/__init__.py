"""The vocabulary step's panel of the report: how well the vocabulary fits each split, counted from the encoded rows."""
