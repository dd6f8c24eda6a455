"""From a network's maps to what it found: a module for each task, and one for artefacts."""
