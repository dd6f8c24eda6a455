"""What people have drawn on slides."""
