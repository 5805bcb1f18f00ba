"""A synthetic speaker for the demo. No part of it comes from a patient."""
