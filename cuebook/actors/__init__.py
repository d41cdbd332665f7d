"""Ready actors. Each package is added to a book with its `install` function."""
