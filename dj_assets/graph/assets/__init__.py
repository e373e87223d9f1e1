"""The recipe's assets and asset checks, and the code that runs inside their ops."""
