"""The parts of a survey's design-based spread, which `design_based` puts together."""
