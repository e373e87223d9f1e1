"""`dedup: image`. It has signatures of its own, and shares the merge with the methods for text."""
