"""Has a language model write questions and answers about each passage of a dataset's documents."""
