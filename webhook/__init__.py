"""Admission: colocation profiles, tier translation and validation."""
