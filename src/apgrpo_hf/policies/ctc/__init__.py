"""CTC models, which give a distribution over their units for every frame of sound."""
