"""A model as a whole: its settings, weights and members, and the folder that holds it."""
