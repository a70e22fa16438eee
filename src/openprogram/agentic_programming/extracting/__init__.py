"""`extract`: a typed record from a document, with each value tied to the place that it came from."""
