"""What surrounds `RecurrentPPO`, under sb3-contrib's module paths."""
