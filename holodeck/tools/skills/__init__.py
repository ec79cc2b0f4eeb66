"""`type: skills`: Agent Skills folders, which the model reads as it needs them."""

HEADING = "Skill: "
"""How the result of a call that loads one begins."""
