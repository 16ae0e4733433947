"""Reading, hashing and replacing files."""
