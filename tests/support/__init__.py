"""What several tests share: writers of inputs, references, and servers on loopback."""
