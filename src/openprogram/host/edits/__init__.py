"""What a person changes between attempts: corrections, pending entries and discarded records."""
