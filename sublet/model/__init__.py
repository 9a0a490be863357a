"""Values that every other part shares. Imports nothing else of ours."""
