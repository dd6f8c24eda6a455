"""Models, and the runners that execute them."""
