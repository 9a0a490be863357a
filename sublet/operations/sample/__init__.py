"""The generated cluster that the demo serves. Only its pods' usage is made up; no decision is."""
